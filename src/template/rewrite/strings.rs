//! String constants, read from the source as Python reads them.

/// The value of one or more adjacent quoted strings. With `raw`, backslashes stay as they are.
pub fn read(source: &str, raw: bool) -> Option<String> {
    let mut out = String::new();
    let mut chars = source.chars().peekable();
    let mut quote = None;
    while let Some(c) = chars.next() {
        match (quote, c) {
            (None, '\'' | '"') => quote = Some(c),
            (None, _) => {}
            (Some(open), _) if c == open => quote = None,
            (_, '\\') if raw => out.extend([c, chars.next()?]),
            (_, '\\') => match chars.next()? {
                '\n' => {}
                same @ ('\\' | '\'' | '"') => out.push(same),
                'a' => out.push('\x07'),
                'b' => out.push('\x08'),
                'f' => out.push('\x0c'),
                'n' => out.push('\n'),
                'r' => out.push('\r'),
                't' => out.push('\t'),
                'v' => out.push('\x0b'),
                kind @ ('x' | 'u' | 'U') => {
                    let digits = if kind == 'x' {
                        2
                    } else {
                        4 << u8::from(kind == 'U')
                    };
                    let code = (0..digits)
                        .try_fold(0, |code, _| Some(code << 4 | chars.next()?.to_digit(16)?));
                    out.push(char::from_u32(code?)?);
                }
                first @ '0'..='7' => {
                    let mut code = first.to_digit(8)?;
                    for _ in 0..2 {
                        if let Some(digit) = chars.next_if(|c| c.is_digit(8)) {
                            code = code << 3 | digit.to_digit(8)?;
                        }
                    }
                    out.push(char::from_u32(code)?);
                }
                other => out.extend([c, other]),
            },
            _ => out.push(c),
        }
    }
    Some(out)
}
