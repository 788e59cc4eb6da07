//! Checks of an argument that becomes part of a command or of a file.

use pvbook_converge::{Error, Result};

/// A line break would smuggle a second entry into a line-based file.
pub(crate) fn check_line(argument: &str, value: &str) -> Result<()> {
    if value.contains(['\n', '\r', '\0']) {
        return Err(Error::invalid(format!("`{argument}` must be one line")).at(argument));
    }
    Ok(())
}

/// Refuses a name that a program would take for an option.
pub(crate) fn check_name(argument: &str, value: &str) -> Result<()> {
    if value.trim().is_empty() || value.trim_start().starts_with('-') {
        return Err(Error::invalid(format!(
            "`{argument}` cannot be empty or start with `-`: {value:?}"
        ))
        .at(argument));
    }
    check_line(argument, value)
}

/// Refuses a name that would lead out of the directory that it is a file in.
pub(crate) fn check_file_name(argument: &str, value: &str) -> Result<()> {
    if value.contains('/') || matches!(value, "." | "..") {
        return Err(Error::invalid(format!(
            "`{argument}` must be a plain name, without `/`: {value:?}"
        ))
        .at(argument));
    }
    check_name(argument, value)
}

/// As [`check_name`], for a field of a line whose fields are separated by blanks.
pub(crate) fn check_word(argument: &str, value: &str) -> Result<()> {
    check_name(argument, value)?;
    if value.contains(char::is_whitespace) {
        return Err(
            Error::invalid(format!("`{argument}` must be one word: {value:?}")).at(argument),
        );
    }
    Ok(())
}
