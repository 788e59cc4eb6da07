//! Settings from `ansible.cfg` and the `ANSIBLE_*` variables. Flags override them, in `cli`.

mod ini;
mod keys;

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde_json::Value;

use crate::paths::expand;
use crate::source::{self, Diagnostic};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Gathering {
    #[default]
    Implicit,
    Explicit,
    Smart,
}

/// Paths are resolved: those from a file against its directory, and `~` everywhere.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The `ansible.cfg` that was read.
    pub file: Option<PathBuf>,
    pub inventory: Vec<PathBuf>,
    pub roles_path: Vec<PathBuf>,
    pub collections_path: Vec<PathBuf>,
    pub library: Vec<PathBuf>,
    pub forks: Option<usize>,
    pub strategy: Option<String>,
    pub gathering: Gathering,
    pub force_handlers: bool,
    pub any_errors_fatal: bool,
    /// Seconds; the default of the `timeout` keyword.
    pub task_timeout: Option<u64>,
    pub no_log: bool,
    pub diff: bool,
    pub tags: Vec<String>,
    pub skip_tags: Vec<String>,
    /// Defaults for the connection and for `become`, under their variable names (`ansible_user`,
    /// `ansible_become`, `ansible_ssh_args`). They rank below play keywords and all variables.
    /// `ansible_managed` is here too.
    pub connection: IndexMap<String, Value>,
    pub ask_pass: bool,
    pub ask_become_pass: bool,
    pub ask_vault_pass: bool,
    pub connection_password_file: Option<PathBuf>,
    pub become_password_file: Option<PathBuf>,
    pub vault_password_file: Option<PathBuf>,
    /// `label@source`, as `--vault-id` takes them.
    pub vault_identities: Vec<String>,
    pub vault_encrypt_identity: Option<String>,
    pub ansible_fallback: bool,
    pub galaxy_server: Option<String>,
    pub has_galaxy_server_list: bool,
    pub verbosity: u8,
    pub color: Option<bool>,
    pub hide_ok: bool,
    pub hide_skipped: bool,
}

impl Settings {
    /// Queues a warning for each setting that cannot be honoured.
    pub fn load() -> Result<Self, Diagnostic> {
        let mut settings = Self {
            file: find_file()?,
            ..Self::default()
        };
        let entries = match &settings.file {
            Some(file) => ini::parse(&source::read(file)?)?,
            None => Vec::new(),
        };
        keys::apply(&mut settings, &entries)?;
        if settings.roles_path.is_empty() {
            settings.roles_path = [
                "~/.ansible/roles",
                "/usr/share/ansible/roles",
                "/etc/ansible/roles",
            ]
            .map(expand)
            .into();
        }
        if settings.collections_path.is_empty() {
            settings.collections_path =
                ["~/.ansible/collections", "/usr/share/ansible/collections"]
                    .map(expand)
                    .into();
        }
        Ok(settings)
    }

    /// The vault passwords that the settings name, as `--vault-id` takes them.
    pub fn vault_sources(&self) -> Vec<String> {
        let file = self
            .vault_password_file
            .iter()
            .map(|file| format!("default@{}", file.display()));
        self.vault_identities.iter().cloned().chain(file).collect()
    }
}

/// Ansible's order. The first file found is the only one read.
fn find_file() -> Result<Option<PathBuf>, Diagnostic> {
    use std::os::unix::fs::PermissionsExt;

    if let Some(named) = std::env::var("ANSIBLE_CONFIG")
        .ok()
        .filter(|named| !named.is_empty())
    {
        let path = expand(&named);
        let path = if path.is_dir() {
            path.join("ansible.cfg")
        } else {
            path
        };
        if !path.exists() {
            return Err(Diagnostic::new(format!(
                "ANSIBLE_CONFIG names {}, which does not exist",
                path.display()
            )));
        }
        return Ok(Some(path));
    }
    if Path::new("ansible.cfg").is_file() {
        // The file can name programs to run, so one that anybody could have planted is not trusted.
        if !std::fs::metadata(".").is_ok_and(|here| here.permissions().mode() & 0o002 != 0) {
            return Ok(Some("ansible.cfg".into()));
        }
        source::warn(
            Diagnostic::new("ansible.cfg is not read, because anyone can write to this directory")
                .help("run `chmod o-w .`, or set ANSIBLE_CONFIG=ansible.cfg"),
        );
    }
    Ok(["~/.ansible.cfg", "/etc/ansible/ansible.cfg"]
        .map(expand)
        .into_iter()
        .find(|path| path.is_file()))
}
