//! What a block device, or an image of one, holds.

use pvbook_converge::{Error, Result};
use pvbook_remote::quote;

use crate::host::admin::Answer;

/// Shell text that leaves the device's real path in `$d`, and prints the fields that [`Device::read`] takes.
pub(super) fn probe(path: &str) -> String {
    let path = quote(path);
    // blkid ends with 2 if it finds nothing, and also if it cannot read the device. BusyBox's ignores the options,
    // so each device would seem to be empty.
    format!(
        "pv_need blkid; d={path}\n\
         case $(blkid -V 2>&1) in *util-linux*) ;; *) echo 'the target needs the blkid of util-linux' >&2; exit 1;; esac\n\
         if [ -e \"$d\" ]; then d=$(readlink -f \"$d\"); head -c 1 \"$d\" >/dev/null || exit\n\
         s=$(blkid -p -o export \"$d\"); case $? in 0|2) ;; *) s=TYPE=unknown;; esac\n\
         pv_field device; printf 'GIVEN=%s\\nREAL=%s\\n%s\\n' {path} \"$d\" \"$s\"; fi\n"
    )
}

pub(super) struct Device {
    /// With links resolved.
    pub path: String,
    /// blkid's name for its file system or other signature, such as `ext4` or `LVM2_member`.
    pub signature: Option<String>,
    pub uuid: Option<String>,
    partition_table: Option<String>,
}

impl Device {
    pub fn find(answer: &Answer, given: &str) -> Option<Self> {
        answer.fields.all("device").find_map(|text| {
            let text = String::from_utf8_lossy(text);
            let field = |key: &str| {
                let value = text
                    .lines()
                    .find_map(|line| line.strip_prefix(key)?.strip_prefix('='));
                value.map(str::to_owned)
            };
            field("GIVEN").filter(|path| path == given)?;
            Some(Self {
                path: field("REAL")?,
                signature: field("TYPE"),
                uuid: field("UUID"),
                partition_table: field("PTTYPE"),
            })
        })
    }

    pub fn read(answer: &Answer, given: &str) -> Result<Self> {
        Self::find(answer, given)
            .ok_or_else(|| answer.missing(format!("there is no device {given}")))
    }

    /// What a new file system would destroy.
    pub fn content(&self) -> Option<String> {
        let table = self
            .partition_table
            .as_ref()
            .map(|kind| format!("a {kind} partition table"));
        self.signature.clone().or(table)
    }

    pub fn in_use(&self, content: &str) -> Error {
        Error::failed(format!(
            "{} holds {content}, which would be lost",
            self.path
        ))
    }
}
