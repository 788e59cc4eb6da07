//! What to run, what it promises about itself, and what it left.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// Bytes to send: in memory, or a local file that is streamed.
#[derive(Clone, PartialEq, Eq)]
pub enum Content {
    Bytes(Arc<[u8]>),
    File(PathBuf),
}

impl From<Vec<u8>> for Content {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Bytes(bytes.into())
    }
}

impl From<&[u8]> for Content {
    fn from(bytes: &[u8]) -> Self {
        Self::Bytes(bytes.into())
    }
}

impl From<PathBuf> for Content {
    fn from(path: PathBuf) -> Self {
        Self::File(path)
    }
}

impl fmt::Debug for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bytes(bytes) => write!(f, "{} bytes", bytes.len()),
            Self::File(path) => path.fmt(f),
        }
    }
}

/// POSIX shell text, with its input. It runs in a subshell, so `cd`, `exit` and `exec` are fine.
/// `$pv_selinux` is not empty where SELinux is enabled.
#[derive(Clone, PartialEq, Eq)]
pub struct Script {
    pub(crate) text: String,
    pub(crate) stdin: Option<Content>,
    pub(crate) stdout_to: Option<PathBuf>,
    pub(crate) private_output: bool,
    pub(crate) timeout: Option<Duration>,
    pub(crate) connect_timeout: Option<Duration>,
    pub(crate) ends_the_link: bool,
    pub(crate) self_contained: bool,
    pub(crate) brief: bool,
    pub(crate) read_only: bool,
    pub(crate) changes_accounts: bool,
    pub(crate) has_environment: bool,
    /// The text wants `$pv_size` and `$pv_sha256` to describe its input.
    pub(crate) measured: bool,
}

impl Script {
    pub fn new(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            stdin: None,
            stdout_to: None,
            private_output: false,
            timeout: None,
            connect_timeout: None,
            ends_the_link: false,
            self_contained: false,
            brief: false,
            read_only: false,
            changes_accounts: false,
            has_environment: true,
            measured: false,
        }
    }

    pub fn stdin(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.stdin = Some(bytes.into().into());
        self
    }

    pub fn input(mut self, content: Option<Content>) -> Self {
        self.stdin = content;
        self
    }

    /// Streams the script's output to a local file, leaving `Output::stdout` empty. The file is
    /// replaced only if the script ends with status 0. Missing directories are made.
    pub fn stdout_to(mut self, path: impl Into<PathBuf>) -> Self {
        self.stdout_to = Some(path.into());
        self
    }

    /// Keeps the file of [`Script::stdout_to`] to its owner, from its first byte on.
    pub fn private_output(mut self, private: bool) -> Self {
        self.private_output = private;
        self
    }

    /// Stops the script after this long, not counting the time to connect.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.timeout = Some(limit);
        self
    }

    /// Replaces the target's timeout for connecting, should this script need a new shell.
    pub fn connect_timeout(mut self, limit: Option<Duration>) -> Self {
        self.connect_timeout = limit;
        self
    }

    /// For a script that takes the machine down: losing the link counts as success.
    pub fn ends_the_link(mut self) -> Self {
        self.ends_the_link = true;
        self
    }

    /// Takes back [`Script::self_contained`].
    pub fn may_start_daemons(mut self) -> Self {
        self.self_contained = false;
        self
    }

    /// Promises that the script leaves nothing running, which saves the two relay processes that
    /// keep a daemon's output out of later scripts.
    pub fn self_contained(mut self) -> Self {
        self.self_contained = true;
        self
    }

    /// Promises that the script soon ends by itself. If it is also self-contained and has no input,
    /// that saves the two processes that stand by to stop it.
    pub fn brief(mut self) -> Self {
        self.brief = true;
        self
    }

    /// Promises that the script changes nothing and leaves nothing running, so it is repeated if
    /// the link is lost, and its outcome is never unknown.
    pub fn read_only(mut self) -> Self {
        self.read_only = true;
        self.self_contained()
    }

    /// For scripts that edit users or groups. The machine's other open shells are closed first, as
    /// they would keep an account busy, and keep its old groups afterwards.
    pub fn changes_accounts(mut self) -> Self {
        self.changes_accounts = true;
        self
    }

    /// Leaves the target's environment out, for text that sets it where it applies.
    pub fn without_environment(mut self) -> Self {
        self.has_environment = false;
        self
    }

    /// Runs `text` first, in the same shell. It must not read the script's input.
    pub fn preceded_by(mut self, text: &str) -> Self {
        self.text = format!("{text}\n{}", self.text);
        self
    }

    /// Runs `text` afterwards, in the same shell, unless the script has exited.
    pub fn followed_by(mut self, text: &str) -> Self {
        self.text = format!("{}\n{text}", self.text);
        self
    }

    /// Whether [`Script::ends_the_link`] was said.
    pub fn expects_to_be_cut_off(&self) -> bool {
        self.ends_the_link
    }

    pub fn text(&self) -> &str {
        &self.text
    }
}

// The text may hold secrets.
impl fmt::Debug for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Script({} bytes)", self.text.len())
    }
}

/// What a script left. A script killed by a signal has 128 plus the signal's number as its status.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Output {
    pub status: i32,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

/// `stdout_lines`: a carriage return alone also ends a line.
pub fn lines_of(text: &str) -> Vec<String> {
    text.replace("\r\n", "\n")
        .split_terminator(['\n', '\r'])
        .map(str::to_owned)
        .collect()
}

impl Output {
    pub fn success(&self) -> bool {
        self.status == 0
    }

    pub fn stdout_text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    pub fn stderr_text(&self) -> String {
        String::from_utf8_lossy(&self.stderr).into_owned()
    }

    /// The best account of a failure: the error output, else the output, else the status.
    pub fn complaint(&self) -> String {
        [self.stderr_text(), self.stdout_text()]
            .iter()
            .map(|text| text.trim())
            .find(|text| !text.is_empty())
            .map_or_else(|| format!("exit status {}", self.status), str::to_owned)
    }
}
