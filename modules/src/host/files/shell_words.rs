//! Splitting a command line that no shell will read.

use pvbook_converge::{Error, Result};

/// Splits on blanks, honouring quotes and backslashes. Unlike in a shell, `#` starts no comment.
pub(crate) fn split(line: &str) -> Result<Vec<String>> {
    let unfinished =
        || Error::invalid("the command has an unclosed quote or ends with a backslash");
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match character {
            ' ' | '\t' | '\r' | '\n' => words.extend(word.take()),
            '\\' => word
                .get_or_insert_default()
                .push(characters.next().ok_or_else(unfinished)?),
            '\'' | '"' => {
                let word = word.get_or_insert_default();
                loop {
                    match characters.next().ok_or_else(unfinished)? {
                        closing if closing == character => break,
                        '\\' if character == '"'
                            && characters.as_str().starts_with(['"', '\\']) =>
                        {
                            word.extend(characters.next());
                        }
                        inner => word.push(inner),
                    }
                }
            }
            plain => word.get_or_insert_default().push(plain),
        }
    }
    words.extend(word);
    Ok(words)
}
