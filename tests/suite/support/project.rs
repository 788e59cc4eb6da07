//! A scratch directory that commands run in.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use tempfile::TempDir;

use super::{Invocation, Ran};

pub struct Project {
    root: TempDir,
    environment: Vec<(OsString, OsString)>,
}

impl Project {
    pub fn new() -> Self {
        let root = TempDir::new().unwrap();
        for directory in ["project", "home"] {
            fs::create_dir(root.path().join(directory)).unwrap();
            fs::set_permissions(
                root.path().join(directory),
                fs::Permissions::from_mode(0o755),
            )
            .unwrap();
        }
        let environment = vec![
            ("HOME".into(), root.path().join("home").into()),
            ("PATH".into(), std::env::var_os("PATH").unwrap_or_default()),
            ("LANG".into(), "C.UTF-8".into()),
        ];
        Self { root, environment }
    }

    /// Adds a file, as `write` does.
    pub fn with(self, path: &str, text: &str) -> Self {
        self.write(path, text);
        self
    }

    /// Adds an executable file.
    pub fn with_script(self, path: &str, text: &str) -> Self {
        self.write(path, text);
        fs::set_permissions(self.path(path), fs::Permissions::from_mode(0o755)).unwrap();
        self
    }

    /// Sets a variable for every command of this project.
    pub fn with_env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.environment.push((name.into(), value.as_ref().into()));
        self
    }

    /// Text that starts with a line break loses it, and its common indentation.
    pub fn write(&self, path: &str, text: &str) {
        self.write_bytes(path, dedent(text).as_bytes());
    }

    pub fn write_bytes(&self, path: &str, bytes: &[u8]) {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    /// `path("")` is the project, and `path("../home")` is the commands' `HOME`.
    pub fn path(&self, path: &str) -> PathBuf {
        self.root.path().join("project").join(path)
    }

    /// Runs pvbook. The arguments are split as a shell splits them.
    pub fn run(&self, arguments: &str) -> Ran {
        self.pvbook(arguments).run()
    }

    /// Runs pvbook with `--output json`.
    pub fn json(&self, arguments: &str) -> Ran {
        self.pvbook(arguments).json().run()
    }

    /// A pvbook command to adjust, then `run` or `spawn`.
    pub fn pvbook(&self, arguments: &str) -> Invocation {
        self.program(env!("CARGO_BIN_EXE_pvbook"), arguments)
    }

    /// A shell starts a background job with SIGQUIT ignored, and `nohup` with SIGHUP. pvbook would inherit that from the
    /// tests.
    pub fn interruptible(&self, arguments: &str) -> Invocation {
        let pvbook = env!("CARGO_BIN_EXE_pvbook");
        self.program("env", &format!("--default-signal '{pvbook}' {arguments}"))
    }

    /// Any program, in the project and with its clean environment.
    pub fn program(&self, program: &str, arguments: &str) -> Invocation {
        let mut command = std::process::Command::new(program);
        command
            .args(shell_words::split(arguments).unwrap())
            .current_dir(self.path(""))
            .env_clear();
        command.envs(self.environment.iter().map(|(name, value)| (name, value)));
        Invocation::new(command)
    }
}

pub(super) fn dedent(text: &str) -> String {
    let Some(text) = text.strip_prefix('\n') else {
        return text.to_owned();
    };
    let lines = || text.trim_end_matches(' ').lines();
    let indents = lines()
        .filter(|line| !line.trim().is_empty())
        .map(|line| line.len() - line.trim_start_matches(' ').len());
    let indent = indents.min().unwrap_or(0);
    lines()
        .flat_map(|line| [line.get(indent..).unwrap_or(""), "\n"])
        .collect()
}
