//! Guest tags, which PVE may reorder and lower-case, so they compare as sets.

use std::collections::BTreeSet;

use crate::Invalid;

/// The tags in a text, as written.
pub fn split(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c == ';' || c == ',' || c.is_whitespace())
        .filter(|tag| !tag.is_empty())
}

/// The tags in a text, in the form to compare.
pub fn set(text: &str) -> BTreeSet<String> {
    split(text).map(str::to_lowercase).collect()
}

/// The value to send for a user's tags: checked, without repeats, joined by semicolons.
pub fn encode(text: &str) -> Result<String, Invalid> {
    let word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let mut tags: Vec<&str> = Vec::new();
    for tag in split(text) {
        if !tag.starts_with(word) || !tag.chars().all(|c| word(c) || "+.-".contains(c)) {
            return Err(Invalid(format!(
                "{tag:?} is not a valid tag: use letters, digits and _, and after the first also + . -"
            )));
        }
        if !tags.iter().any(|seen| seen.eq_ignore_ascii_case(tag)) {
            tags.push(tag);
        }
    }
    Ok(tags.join(";"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_compare_as_sets() {
        assert_eq!(set("Web, prod"), set("prod;web;web"));
        assert_eq!(encode("Web, prod web").unwrap(), "Web;prod");
        assert!(encode("env=prod").is_err());
    }
}
