//! Pieces of a command line. Each starts with a space, so that they can be strung together.

use pvbook_remote::quote;

/// Each item as one shell word, each after a space.
pub(crate) fn words<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    items
        .into_iter()
        .map(|item| format!(" {}", quote(item.as_ref())))
        .collect()
}

/// The flags that are on, each after a space.
pub(crate) fn flags(flags: &[(&str, bool)]) -> String {
    flags
        .iter()
        .filter(|(_, on)| *on)
        .map(|(flag, _)| format!(" {flag}"))
        .collect()
}

/// ` FLAG VALUE`, if there is a value.
pub(crate) fn option(flag: &str, value: Option<impl ToString>) -> String {
    value
        .map(|value| format!(" {flag} {}", quote(&value.to_string())))
        .unwrap_or_default()
}
