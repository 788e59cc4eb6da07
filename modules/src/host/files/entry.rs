//! What `stat` says about one directory entry.

use pvbook_converge::{Json, Map};
use serde_json::json;

/// Understood by GNU's and BusyBox's `stat`. It goes in double quotes. No field can hold a slash.
pub(crate) const FORMAT: &str =
    "%f/%u/%g/%s/%d/%i/%h/%b/%o/%t/%T/%U/%G/%X %x/%Y %y/%Z %z/${pv_selinux:+%C}/";
const FIELDS: usize = 17;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    File,
    Directory,
    Link,
    Other,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Time {
    pub seconds: f64,
    /// `2024-01-31 23:59:00`, in the target's zone.
    pub local: String,
}

impl Time {
    fn parse(text: &str) -> Option<Self> {
        let (seconds, local) = text.split_once(' ')?;
        let fraction = local
            .get(19..)
            .and_then(|rest| rest.split(' ').next()?.parse().ok())
            .unwrap_or(0.0);
        Some(Self {
            seconds: seconds.parse::<f64>().ok()? + fraction,
            local: local.get(..19)?.to_owned(),
        })
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Entry {
    /// The file type's bits and the permissions.
    raw_mode: u32,
    pub uid: u64,
    pub gid: u64,
    pub owner: Option<String>,
    pub group: Option<String>,
    pub size: u64,
    pub device: u64,
    pub inode: u64,
    pub links: u64,
    pub blocks: u64,
    pub block_size: u64,
    pub device_type: u64,
    pub accessed: Time,
    pub modified: Time,
    pub changed: Time,
    /// Known only where SELinux is enabled.
    pub context: Option<String>,
}

impl Entry {
    /// An entry that is yet to be made.
    pub(super) fn new(kind: Kind, mode: u32) -> Self {
        let type_bits = match kind {
            Kind::File => 0o10,
            Kind::Directory => 0o04,
            Kind::Link => 0o12,
            Kind::Other => 0,
        };
        Self {
            raw_mode: type_bits << 12 | mode,
            ..Self::default()
        }
    }

    /// Reads [`FORMAT`], and returns what follows it less a final line break.
    pub(crate) fn parse(line: &[u8]) -> Option<(Self, &[u8])> {
        let mut parts = line.splitn(FIELDS + 1, |&byte| byte == b'/');
        let fields: Vec<_> = parts
            .by_ref()
            .take(FIELDS)
            .map(String::from_utf8_lossy)
            .collect();
        let rest = parts.next()?;
        let number = |index: usize| fields.get(index)?.parse::<u64>().ok();
        let hex = |index: usize| u64::from_str_radix(fields.get(index)?, 16).ok();
        let name = |index: usize| {
            fields
                .get(index)
                .filter(|name| *name != "UNKNOWN")
                .map(|name| name.to_string())
        };
        let entry = Self {
            raw_mode: hex(0)?.try_into().ok()?,
            uid: number(1)?,
            gid: number(2)?,
            size: number(3)?,
            device: number(4)?,
            inode: number(5)?,
            links: number(6)?,
            blocks: number(7)?,
            block_size: number(8)?,
            device_type: hex(9)? << 8 | hex(10)?,
            owner: name(11),
            group: name(12),
            accessed: Time::parse(fields.get(13)?)?,
            modified: Time::parse(fields.get(14)?)?,
            changed: Time::parse(fields.get(15)?)?,
            context: name(16).filter(|context| context.contains(':')),
        };
        Some((entry, rest.strip_suffix(b"\n").unwrap_or(rest)))
    }

    pub fn kind(&self) -> Kind {
        match self.raw_mode >> 12 {
            0o10 => Kind::File,
            0o04 => Kind::Directory,
            0o12 => Kind::Link,
            _ => Kind::Other,
        }
    }

    pub fn is_directory(&self) -> bool {
        self.kind() == Kind::Directory
    }

    pub fn mode(&self) -> u32 {
        self.raw_mode & 0o7777
    }

    pub fn is_same_file(&self, other: &Self) -> bool {
        (self.device, self.inode) == (other.device, other.inode)
    }

    pub fn owner_name(&self) -> String {
        self.owner.clone().unwrap_or_else(|| self.uid.to_string())
    }

    pub fn group_name(&self) -> String {
        self.group.clone().unwrap_or_else(|| self.gid.to_string())
    }

    /// The `state` of the `file` module.
    pub fn state(&self) -> &'static str {
        match self.kind() {
            Kind::Directory => "directory",
            Kind::Link => "link",
            _ if self.links > 1 => "hard",
            _ => "file",
        }
    }

    /// The fields that Ansible adds to any result that names a path.
    pub fn summary(&self) -> Map {
        let mut summary = fields([
            ("uid", json!(self.uid)),
            ("gid", json!(self.gid)),
            ("owner", json!(self.owner_name())),
            ("group", json!(self.group_name())),
            ("mode", json!(format!("0{:03o}", self.mode()))),
            ("state", json!(self.state())),
            ("size", json!(self.size)),
        ]);
        if let Some(context) = &self.context {
            summary.insert("secontext".into(), json!(context));
        }
        summary
    }

    /// The fields that `stat` and `find` share.
    pub fn details(&self) -> Map {
        let mut details = fields([
            ("mode", json!(format!("{:04o}", self.mode()))),
            ("uid", json!(self.uid)),
            ("gid", json!(self.gid)),
            ("size", json!(self.size)),
            ("inode", json!(self.inode)),
            ("dev", json!(self.device)),
            ("nlink", json!(self.links)),
            ("atime", json!(self.accessed.seconds)),
            ("mtime", json!(self.modified.seconds)),
            ("ctime", json!(self.changed.seconds)),
        ]);
        let types = [
            "isdir", "ischr", "isblk", "isreg", "isfifo", "islnk", "issock",
        ];
        for (name, bits) in types
            .into_iter()
            .zip([0o04, 0o02, 0o06, 0o10, 0o01, 0o12, 0o14])
        {
            details.insert(name.into(), (self.raw_mode >> 12 == bits).into());
        }
        let bits = [
            "xoth", "woth", "roth", "xgrp", "wgrp", "rgrp", "xusr", "wusr", "rusr",
        ];
        for (name, shift) in bits
            .into_iter()
            .zip(0..)
            .chain([("isgid", 10), ("isuid", 11)])
        {
            details.insert(name.into(), (self.raw_mode >> shift & 1 == 1).into());
        }
        details
    }
}

pub(super) fn fields(pairs: impl IntoIterator<Item = (&'static str, Json)>) -> Map {
    pairs
        .into_iter()
        .map(|(name, value)| (name.to_owned(), value))
        .collect()
}
