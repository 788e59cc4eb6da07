//! Starting, watching and stopping a command.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Seek, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::NamedTempFile;

use super::{Ran, eventually};

pub struct Invocation {
    command: Command,
    stdout: Option<Stdio>,
}

impl Invocation {
    pub(super) fn new(mut command: Command) -> Self {
        command.stdin(Stdio::null()).process_group(0);
        Self {
            command,
            stdout: None,
        }
    }

    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.command.arg(argument);
        self
    }

    pub fn json(self) -> Self {
        self.arg("--output").arg("json")
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn stdin(mut self, text: &str) -> Self {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(text.as_bytes())
            .and_then(|()| file.rewind())
            .unwrap();
        self.command.stdin(file);
        self
    }

    /// Sends standard output there, in place of capturing it.
    pub fn stdout(mut self, to: impl Into<Stdio>) -> Self {
        self.stdout = Some(to.into());
        self
    }

    pub fn run(self) -> Ran {
        self.spawn().wait()
    }

    pub fn spawn(mut self) -> Running {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        let append =
            |file: &NamedTempFile| Stdio::from(File::options().append(true).open(file).unwrap());
        self.command
            .stdout(self.stdout.unwrap_or_else(|| append(&stdout)))
            .stderr(append(&stderr));
        let words = std::iter::once(self.command.get_program()).chain(self.command.get_args());
        let line = shell_words::join(words.map(OsStr::to_string_lossy));
        let child = self
            .command
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {line}: {error}"));
        Running {
            child,
            line,
            stdout,
            stderr,
        }
    }
}

/// Killed when dropped, with its process group.
pub struct Running {
    child: Child,
    line: String,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Running {
    /// What it has printed so far.
    pub fn so_far(&self) -> Ran {
        let read = |file| String::from_utf8_lossy(&std::fs::read(file).unwrap()).into_owned();
        Ran::new(self.line.clone(), read(&self.stdout), read(&self.stderr))
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Waits until `text` is on standard output or standard error.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) -> Ran {
        eventually(text, || self.has_ended() || self.so_far().contains(text));
        self.so_far().says(text)
    }

    /// Signals the whole process group, as Ctrl-C in a terminal does.
    pub fn interrupt(&mut self) {
        self.signal(Signal::INT);
    }

    pub fn kill(mut self) -> Ran {
        self.signal(Signal::KILL);
        self.wait()
    }

    pub fn signal(&mut self, signal: Signal) {
        // Once it has been reaped, its number may be another's.
        if !self.has_ended() {
            let _ = kill_process_group(Pid::from_child(&self.child), signal);
        }
    }

    /// Death by a signal gives the code that a shell reports, 128 plus its number.
    pub fn wait(mut self) -> Ran {
        eventually(&format!("the end of {}", self.line), || self.has_ended());
        let status = self.child.wait().unwrap();
        let mut ran = self.so_far();
        ran.code = status.code().or(status.signal().map(|signal| 128 + signal));
        ran.never_says("panicked at")
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if std::thread::panicking() && !self.has_ended() {
            eprintln!("still running: {}", self.so_far());
        }
        self.signal(Signal::KILL);
        let _ = self.child.wait();
    }
}
