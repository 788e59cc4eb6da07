//! The flags that `chattr` sets, which Ansible calls a file's attributes.

use pvbook_converge::{Diff, Error, Json, Result};
use pvbook_remote::quote;

use super::File;
use super::access::Adjustment;

/// For [`super::Probe::also`].
pub(super) const READ_FLAGS: &str =
    "if [ -e \"$f\" ]; then pv_field flags; lsattr -d \"$f\" 2>/dev/null; fi";

const NAMES: &[(char, &str)] = &[
    ('A', "noatime"),
    ('a', "append"),
    ('c', "compressed"),
    ('C', "nocow"),
    ('d', "nodump"),
    ('D', "dirsync"),
    ('e', "extents"),
    ('E', "encrypted"),
    ('h', "blocksize"),
    ('i', "immutable"),
    ('I', "indexed"),
    ('j', "journalled"),
    ('N', "inline"),
    ('s', "zero"),
    ('S', "synchronous"),
    ('t', "notail"),
    ('T', "blockroot"),
    ('u', "undelete"),
    ('X', "compressedraw"),
    ('Z', "compresseddirty"),
];

/// The file system sets these itself, so a task that gives all of a file's flags need not name them.
const AUTOMATIC: &str = "eEhINV";

/// Ansible's name for each of the flags.
pub(super) fn flag_names(flags: &str) -> Json {
    let name = |flag| NAMES.iter().find(|(known, _)| *known == flag);
    flags
        .chars()
        .filter_map(name)
        .map(|(_, name)| *name)
        .collect()
}

/// What a task asks for: flags to add, to remove, or to have alone.
pub(super) struct FlagChange<'a> {
    operator: char,
    flags: &'a str,
}

impl<'a> FlagChange<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let (operator, flags) = ['+', '-', '=']
            .into_iter()
            .find_map(|operator| Some((operator, text.strip_prefix(operator)?)))
            .unwrap_or(('=', text));
        if !flags.chars().all(|flag| flag.is_ascii_alphabetic()) {
            let problem = format!("attributes are chattr's letters, as in `+i`, not `{text}`");
            return Err(Error::invalid(problem).at("attributes"));
        }
        Ok(Self { operator, flags })
    }

    /// Adds the `chattr` that `file` needs, if any. The file must have been probed with [`READ_FLAGS`].
    pub fn add_to(&self, adjustment: &mut Adjustment, file: &File) {
        let listing = file.fields.text("flags").unwrap_or_default();
        let current = listing.split(' ').next().unwrap_or_default();
        let current = current.replace('-', "");
        let mut added = String::new();
        if self.operator != '-' {
            added.extend(self.flags.chars().filter(|flag| !current.contains(*flag)));
        }
        let goes = |flag: &char| match self.operator {
            '-' => self.flags.contains(*flag),
            '=' if !self.flags.is_empty() => {
                !self.flags.contains(*flag) && !AUTOMATIC.contains(*flag)
            }
            _ => false,
        };
        let removed: String = current.chars().filter(goes).collect();
        if added.is_empty() && removed.is_empty() {
            return;
        }
        // Nothing else about an immutable file can change, so flags go first and come last.
        if !removed.is_empty() {
            let command = format!("chattr -{}", quote(&removed));
            adjustment.commands.insert(0, command);
        }
        if !added.is_empty() {
            adjustment.commands.push(format!("chattr +{added}"));
        }
        let asked = format!("{}{}", self.operator, self.flags);
        adjustment
            .attributes
            .set("attributes", current.as_str(), asked.as_str());
        let key = format!("{} attributes", file.path);
        adjustment
            .diffs
            .push(Diff::value(key, Some(current), Some(asked)));
    }
}
