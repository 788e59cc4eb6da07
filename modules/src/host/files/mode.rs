//! Permissions as a task gives them: a number, octal text, or `chmod`'s symbols.

use pvbook_converge::{Error, Result};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Debug, Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a mode such as '0644' or 'u=rw,go=r'")]
pub(crate) enum Mode {
    /// The bits themselves, which is what YAML makes of an unquoted `0644`.
    Bits(u32),
    Text(String),
}

impl Mode {
    pub fn is_preserve(&self) -> bool {
        matches!(self, Self::Text(text) if text == "preserve")
    }

    /// The permissions that an entry with `current` ones ends up with.
    pub fn resolve(&self, current: u32, is_directory: bool, umask: u32) -> Result<u32> {
        let (bits, shown) = match self {
            Self::Bits(bits) => (Some(*bits), bits.to_string()),
            Self::Text(text) => {
                let octal = u32::from_str_radix(text.trim().trim_start_matches("0o"), 8).ok();
                let mut clauses = text.split(',');
                let symbolic = || {
                    clauses.try_fold(current, |mode, text| {
                        clause(text, mode, is_directory, umask)
                    })
                };
                (octal.or_else(symbolic), text.clone())
            }
        };
        bits.filter(|bits| *bits <= 0o7777).ok_or_else(|| {
            Error::invalid(format!(
                "mode must be in octal or symbolic form, not `{shown}`"
            ))
            .help("write it in quotes, as '0644' or 'u=rw,go=r'")
        })
    }
}

/// Applies one clause such as `go-w` or `u=rw+X`.
fn clause(text: &str, mut mode: u32, is_directory: bool, umask: u32) -> Option<u32> {
    const OPERATORS: [char; 3] = ['+', '-', '='];
    let (who, mut rest) = text.split_at(text.find(OPERATORS)?);
    // Unlike chmod, Ansible takes `a` only by itself.
    let classes = if matches!(who, "" | "a") { "ugo" } else { who };
    let mut affected = 0;
    for letter in classes.chars() {
        affected |= [0o4700, 0o2070, 0o1007]["ugo".find(letter)?];
    }
    let granted = if who.is_empty() { !umask } else { affected };
    while let Some(operator) = rest.chars().next() {
        let letters = &rest[1..];
        let (letters, tail) = letters.split_at(letters.find(OPERATORS).unwrap_or(letters.len()));
        let mut bits = 0;
        for letter in letters.chars() {
            bits |= match letter {
                'r' => 0o444,
                'w' => 0o222,
                'x' => 0o111,
                'X' if is_directory || mode & 0o111 != 0 => 0o111,
                'X' => 0,
                's' => 0o6000,
                't' => 0o1000,
                _ => (mode >> (3 * "ogu".find(letter)?) & 7) * 0o111,
            };
        }
        mode = match operator {
            '+' => mode | bits & granted,
            '-' => mode & !(bits & granted),
            _ => mode & !affected | bits & granted,
        };
        rest = tail;
    }
    Some(mode)
}
