//! The `ansible-playbook` that runs `server.py`.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::Error;

/// The line with which the server says that it is listening.
const READY: &str = "pvbook: ready";

/// pvbook has applied the project's variables and asked for its passwords already. Nothing may record a task, as only
/// pvbook knows which of its values are secret.
const SETTINGS: [(&str, &str); 13] = [
    ("ANSIBLE_INVENTORY_ENABLED", "pvbook_server"),
    ("ANSIBLE_VARS_ENABLED", ""),
    ("ANSIBLE_ASK_VAULT_PASS", "0"),
    ("ANSIBLE_ASK_PASS", "0"),
    ("ANSIBLE_BECOME_ASK_PASS", "0"),
    ("ANSIBLE_CACHE_PLUGIN", "memory"),
    ("ANSIBLE_CALLBACKS_ENABLED", "minimal"),
    ("ANSIBLE_STDOUT_CALLBACK", "minimal"),
    ("ANSIBLE_LOG_PATH", "/dev/null"),
    ("ANSIBLE_NO_TARGET_SYSLOG", "1"),
    ("ANSIBLE_NOCOLOR", "1"),
    ("ANSIBLE_PIPELINING", "1"),
    ("ANSIBLE_KEEP_REMOTE_FILES", "0"),
];

pub(crate) struct Process {
    /// When its standard input is closed, the server removes `folder` and ends. So it outlives not even a killed pvbook.
    _child: Child,
    /// Only this user can enter it, and so connect to the socket.
    folder: TempDir,
}

impl Process {
    pub fn start() -> Result<Self, Error> {
        let (mut child, folder) = spawn().map_err(|error| Error::CannotStart(error.to_string()))?;
        let output = child.stdout.take().map(BufReader::new);
        let mut lines = output
            .into_iter()
            .flat_map(BufRead::lines)
            .map_while(Result::ok);
        if lines.any(|line| line == READY) {
            return Ok(Self {
                _child: child,
                folder,
            });
        }
        child.wait()?;
        let said = std::fs::read_to_string(folder.path().join("errors"))?;
        let mut complaints = said.lines().filter(|line| !line.trim().is_empty());
        let complaint = complaints.next().unwrap_or("it printed nothing");
        Err(Error::CannotStart(complaint.to_owned()))
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.path().join("socket")
    }
}

/// The server is an inventory plugin. So it runs in whichever Python the user's Ansible has, once that has read its
/// settings, and before any play.
fn spawn() -> std::io::Result<(Child, TempDir)> {
    let folder = tempfile::Builder::new()
        .prefix("pvbook-ansible-")
        .permissions(PermissionsExt::from_mode(0o700))
        .tempdir()?;
    for (name, source) in [
        ("pvbook_server.py", include_str!("server.py")),
        ("pvbook_connection.py", include_str!("connection.py")),
        ("pvbook_importer.py", include_str!("importer.py")),
    ] {
        std::fs::write(folder.path().join(name), source)?;
    }
    let playbook = folder.path().join("playbook.yml");
    std::fs::write(&playbook, "[]")?;
    let child = Command::new("ansible-playbook")
        .arg("--inventory")
        .args([&playbook, &playbook])
        .env("ANSIBLE_INVENTORY_PLUGINS", folder.path())
        // The project's own sources of a Vault password could ask for it again. Any file can stand in for them.
        .env("ANSIBLE_VAULT_PASSWORD_FILE", &playbook)
        .env("ANSIBLE_VAULT_IDENTITY_LIST", &playbook)
        .envs(SETTINGS)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(std::fs::File::create(folder.path().join("errors"))?)
        .process_group(0)
        .spawn()?;
    Ok((child, folder))
}
