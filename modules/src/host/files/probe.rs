//! Observing paths on the target, any number in one round trip.

use pvbook_converge::{Error, Observer, Result};
use pvbook_remote::{Script, quote};

use super::entry::{Entry, FORMAT, Kind};
use super::path::exact;
use super::{Fields, expand_path};

/// A larger file is not shown in a diff.
pub(super) const DIFF_LIMIT: u64 = 104_448;

/// A request to look at one path.
pub(crate) struct Probe {
    word: String,
    follow: bool,
    lenient: bool,
    inside: Option<String>,
    /// Shell text for a regular file: `$f` is its path and `$n` its size.
    read: String,
    more: String,
}

/// What was at a path.
pub(crate) struct File {
    /// The path, with `~` and variables expanded.
    pub path: String,
    /// Where `path` leads if it is a link that was followed; otherwise the same.
    pub real: String,
    /// What is at `real`.
    pub entry: Option<Entry>,
    /// If `path` is a symbolic link: the link itself and its text.
    pub link: Option<(Entry, String)>,
    pub content: Option<Vec<u8>>,
    pub checksum: Option<String>,
    pub parent_exists: bool,
    pub umask: u32,
    /// Whatever [`Probe::also`] printed.
    pub fields: Fields,
    /// Tells this machine's files from another's.
    pub(super) machine: String,
    /// The task has both `diff` and `register`, so its result is to hold a whole `diff`.
    pub(super) registers_diff: bool,
}

// A path that cannot be examined must not pass for absent, so the nearest ancestor that exists has
// to be searchable.
const FUNCTION: &str = r#"
pv_stat() {
  case $f in */*) d=${f%/*}/;; *) d=./;; esac
  [ ! -d "$d" ] || pv_field parent
  if [ -e "$f" ] || [ -L "$f" ]; then
    s=$(stat -c "$pv_format" -- "$f") || exit
    pv_field entry "$s"; n=${s#*/*/*/}; n=${n%%/*}
    return
  fi
  while [ ! -e "$d" ]; do case ${d%/} in */*) d=${d%/}; d=${d%/*}/;; *) d=./; break;; esac; done
  [ -x "$d" ] || { [ "$pv_lenient" ] && pv_field unsearchable; } || { printf 'cannot look at %s: Permission denied\n' "$f" >&2; exit 1; }
}
pv_probe() {
  pv_field path "$f"; pv_field umask; umask
  if [ -L "$f" ]; then
    pv_field link; stat -c "$pv_format" -- "$f" && pv_field text && readlink -- "$f" || exit
    if [ "$1" ] && r=$(readlink -f -- "$f" && echo .); then f=${r%??}; pv_field real "$f"; fi
  fi
  pv_stat
}
"#;

const CAT: &str = "pv_field content; cat <\"$f\" || exit";

impl Probe {
    /// `path` is as the task gave it: `~` and variables in it are expanded.
    pub fn new(path: &str) -> Self {
        Self::of_word(expand_path(path))
    }

    /// `path` is exact.
    pub fn exact(path: &str) -> Self {
        Self::of_word(exact(path))
    }

    fn of_word(word: String) -> Self {
        Self {
            word,
            follow: false,
            lenient: false,
            inside: None,
            read: String::new(),
            more: String::new(),
        }
    }

    /// If the path is a symbolic link, looks at what it leads to.
    pub fn follow(mut self, follow: bool) -> Self {
        self.follow = follow;
        self
    }

    /// A path below a directory that may not be searched is no failure. It has the field `unsearchable`.
    pub(super) fn unsearchable_is_absent(mut self) -> Self {
        self.lenient = true;
        self
    }

    /// If the path is a directory or ends in a slash, looks at `name` in it.
    pub fn or_inside(mut self, name: &str) -> Self {
        self.inside = Some(quote(name));
        self
    }

    pub fn content(mut self) -> Self {
        self.read = CAT.to_owned();
        self
    }

    /// `algorithm` names a program: `sha1` for `sha1sum`.
    pub fn checksum(mut self, algorithm: &str) -> Self {
        self.read =
            format!("if [ -r \"$f\" ]; then pv_field checksum; {algorithm}sum <\"$f\" || exit; fi");
        self
    }

    /// Learns, as cheaply as it can, whether the file equals one of `size` bytes: it gives the
    /// content, the SHA-1, or (for another size) neither. With `diff`, a small file's content always.
    pub(super) fn compared_with(mut self, size: u64, diff: bool) -> Self {
        let same = format!("[ \"$n\" = {size} ]");
        let small = if diff {
            format!("[ \"$n\" -le {DIFF_LIMIT} ]")
        } else {
            "false".to_owned()
        };
        let sum = "pv_field checksum; sha1sum <\"$f\" || exit";
        let compare = if size <= 4096 { CAT } else { sum };
        self.read = format!("if {small}; then {CAT}; elif {same}; then {compare}; fi");
        self
    }

    /// More shell text to run, with the path in `$f`. It reports through `pv_field`.
    pub fn also(mut self, text: &str) -> Self {
        self.more.push_str(text);
        self.more.push('\n');
        self
    }

    pub async fn on(self, observer: &Observer) -> Result<File> {
        Self::all(observer, &[self])
            .await?
            .pop()
            .ok_or_else(garbled)
    }

    pub async fn all(observer: &Observer, probes: &[Self]) -> Result<Vec<File>> {
        if probes.is_empty() {
            return Ok(Vec::new());
        }
        let mut text = format!("pv_format=\"{FORMAT}\"{FUNCTION}");
        for Self {
            word,
            follow,
            lenient,
            inside,
            read,
            more,
        } in probes
        {
            let lenient = if *lenient { "1" } else { "" };
            text.push_str(&format!("f={word} pv_lenient={lenient}\n"));
            if let Some(name) = inside {
                text.push_str(&format!(
                    "case $f in */) f=${{f}}{name};; *) [ ! -d \"$f\" ] || f=$f/{name};; esac\n"
                ));
            }
            text.push_str(if *follow {
                "pv_probe follow\n"
            } else {
                "pv_probe ''\n"
            });
            if !read.is_empty() {
                text.push_str(&format!(
                    "if [ -f \"$f\" ] && [ ! -L \"$f\" ]; then {read}; fi\n"
                ));
            }
            text.push_str(more);
        }
        let groups = Fields::read(observer, Script::new(text + "true").brief())
            .await?
            .groups("path");
        if groups.len() != probes.len() {
            return Err(garbled());
        }
        groups
            .into_iter()
            .map(|fields| File::parse(fields, observer))
            .collect()
    }
}

pub(super) fn registers_diff(observer: &Observer) -> bool {
    observer.wants_diff() && observer.is_registered()
}

fn garbled() -> Error {
    Error::failed("the target's `stat` gave an answer that cannot be read")
        .help("it must be GNU's or BusyBox's")
}

impl File {
    /// The file at `path`, through any link, with its content.
    pub async fn read(observer: &Observer, path: &str) -> Result<Self> {
        Probe::new(path).follow(true).content().on(observer).await
    }

    fn parse(mut fields: Fields, observer: &Observer) -> Result<Self> {
        let entry = |name| {
            let line = fields.all(name).next();
            line.map(|line| {
                Entry::parse(line)
                    .map(|(entry, _)| entry)
                    .ok_or_else(garbled)
            })
            .transpose()
        };
        let (entry, link) = (entry("entry")?, entry("link")?);
        let path = fields.text("path").unwrap_or_default();
        // A lossy copy of the name would lead a write to another file.
        if fields.all("real").any(|real| str::from_utf8(real).is_err()) {
            return Err(Error::failed(format!(
                "{path} is a link to a name that is not UTF-8"
            )));
        }
        Ok(Self {
            real: fields.text("real").unwrap_or_else(|| path.clone()),
            path,
            entry,
            link: link.zip(fields.line("text")),
            content: fields.take("content"),
            checksum: fields.hash("checksum"),
            parent_exists: fields.has("parent"),
            umask: fields
                .line("umask")
                .and_then(|text| u32::from_str_radix(&text, 8).ok())
                .ok_or_else(garbled)?,
            fields,
            machine: observer.target_host().to_owned(),
            registers_diff: registers_diff(observer),
        })
    }

    /// If a link was followed, makes what it leads to the file that results and diffs name.
    pub(super) fn resolve_link(&mut self) {
        self.path.clone_from(&self.real);
        self.link = None;
    }

    /// If a link was followed, has a write replace the link and leave alone what it leads to.
    pub fn write_over_link(&mut self) {
        self.real.clone_from(&self.path);
    }

    pub fn exists(&self) -> bool {
        self.entry.is_some()
    }

    pub fn kind(&self) -> Option<Kind> {
        self.entry.as_ref().map(Entry::kind)
    }

    pub fn is_directory(&self) -> bool {
        self.kind() == Some(Kind::Directory)
    }

    /// `real` as a shell word.
    pub fn word(&self) -> String {
        exact(&self.real)
    }

    /// The content to edit: empty if there is no file and `create` allows that.
    pub fn editable(&self, create: bool) -> Result<&[u8]> {
        let refuse = |rc: i32, message: String| Err(Error::failed(message).with("rc", rc));
        match (&self.content, self.kind()) {
            (Some(content), _) => Ok(content),
            (_, None) if create => Ok(&[]),
            (_, None) => refuse(257, format!("Path {} does not exist !", self.path)),
            (_, Some(Kind::Directory)) => {
                refuse(256, format!("Path {} is a directory !", self.path))
            }
            _ => refuse(256, format!("Path {} is not a regular file", self.path)),
        }
    }
}
