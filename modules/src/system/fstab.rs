//! The format of `/etc/fstab` and `/proc/mounts`.

const ESCAPES: [(&str, &str); 4] = [("\\", r"\134"), (" ", r"\040"), ("\t", r"\011"), ("\n", r"\012")];

pub(crate) fn unescape(field: &str) -> String {
    ESCAPES.iter().rev().fold(field.to_owned(), |text, (plain, escaped)| text.replace(escaped, plain))
}
