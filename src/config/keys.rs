//! The table of settings: where each comes from, and what it does here.

use std::path::{Path, PathBuf};

use Use::{Choice, Fixed, Flag, Number, Text, Variable};
use pvbook_converge::boolean;
use serde_json::Value;

use super::ini::Entry;
use super::{Gathering, Settings};
use crate::paths::expand;
use crate::source::{Diagnostic, Span, warn};

/// A setting's text, and the directory that its relative paths start from.
struct Given<'a> {
    text: &'a str,
    base: &'a Path,
}

enum Use {
    Flag(fn(&mut Settings, bool)),
    Number(fn(&mut Settings, u32)),
    Text(fn(&mut Settings, &Given)),
    Choice(&'static [&'static str], fn(&mut Settings, &str)),
    /// The default of this connection variable.
    Variable(&'static str),
    /// pvbook always behaves as this value says; any other gets a warning.
    Fixed(&'static str),
}

/// `section.key` names, `ANSIBLE_` variables, and the use. Of several names, the last that is set wins.
#[rustfmt::skip]
const KEYS: &[(&str, &str, Use)] = &[
    ("defaults.inventory", "INVENTORY", Text(|s, v| s.inventory = v.paths(','))),
    ("defaults.roles_path", "ROLES_PATH", Text(|s, v| s.roles_path = v.paths(':'))),
    ("defaults.collections_paths defaults.collections_path", "COLLECTIONS_PATHS COLLECTIONS_PATH", Text(|s, v| s.collections_path = v.paths(':'))),
    ("defaults.library", "LIBRARY", Text(|s, v| s.library = v.paths(':'))),
    ("defaults.forks", "FORKS", Number(|s, n| s.forks = Some(n as usize))),
    ("defaults.strategy", "STRATEGY", Choice(&["linear", "graph", "free", "host_pinned"], |s, v| s.strategy = Some(v.into()))),
    ("defaults.gathering", "GATHERING", Choice(&["implicit", "explicit", "smart"], set_gathering)),
    ("defaults.force_handlers", "FORCE_HANDLERS", Flag(|s, on| s.force_handlers = on)),
    ("defaults.any_errors_fatal", "ANY_ERRORS_FATAL", Flag(|s, on| s.any_errors_fatal = on)),
    ("defaults.task_timeout", "TASK_TIMEOUT", Number(|s, n| s.task_timeout = (n > 0).then_some(n.into()))),
    ("defaults.no_log", "NO_LOG", Flag(|s, on| s.no_log = on)),
    ("defaults.ansible_managed", "", Text(set_managed)),
    ("diff.always", "DIFF_ALWAYS", Flag(|s, on| s.diff = on)),
    ("tags.run", "RUN_TAGS", Text(|s, v| s.tags = v.list(',').map(String::from).collect())),
    ("tags.skip", "SKIP_TAGS", Text(|s, v| s.skip_tags = v.list(',').map(String::from).collect())),
    ("galaxy.server", "GALAXY_SERVER", Text(|s, v| s.galaxy_server = Some(v.text.into()))),
    ("galaxy.server_list", "GALAXY_SERVER_LIST", Text(|s, v| s.has_galaxy_server_list = !v.text.is_empty())),
    ("pvbook.ansible_fallback", "", Flag(|s, on| s.ansible_fallback = on)),

    ("defaults.transport", "TRANSPORT", Variable("ansible_connection")),
    ("defaults.remote_user", "REMOTE_USER", Variable("ansible_user")),
    ("defaults.remote_port", "REMOTE_PORT", Number(|s, n| s.set("ansible_port", n))),
    ("defaults.private_key_file", "PRIVATE_KEY_FILE", Text(|s, v| s.set("ansible_ssh_private_key_file", v.path().to_string_lossy()))),
    ("defaults.timeout ssh_connection.timeout", "TIMEOUT SSH_TIMEOUT", Number(|s, n| s.set("ansible_ssh_timeout", n))),
    ("defaults.host_key_checking ssh_connection.host_key_checking", "HOST_KEY_CHECKING SSH_HOST_KEY_CHECKING", Flag(|s, on| s.set("ansible_host_key_checking", on))),
    ("ssh_connection.ssh_args", "SSH_ARGS", Variable("ansible_ssh_args")),
    ("ssh_connection.ssh_common_args", "SSH_COMMON_ARGS", Variable("ansible_ssh_common_args")),
    ("ssh_connection.ssh_extra_args", "SSH_EXTRA_ARGS", Variable("ansible_ssh_extra_args")),
    ("ssh_connection.ssh_executable", "SSH_EXECUTABLE", Variable("ansible_ssh_executable")),
    ("privilege_escalation.become", "BECOME", Flag(|s, on| s.set("ansible_become", on))),
    ("privilege_escalation.become_user", "BECOME_USER", Variable("ansible_become_user")),
    ("privilege_escalation.become_method", "BECOME_METHOD", Variable("ansible_become_method")),
    ("privilege_escalation.become_exe", "BECOME_EXE", Variable("ansible_become_exe")),
    ("privilege_escalation.become_flags", "BECOME_FLAGS", Variable("ansible_become_flags")),
    ("privilege_escalation.become_ask_pass", "BECOME_ASK_PASS", Flag(|s, on| s.ask_become_pass = on)),
    ("defaults.ask_pass", "ASK_PASS", Flag(|s, on| s.ask_pass = on)),
    ("defaults.connection_password_file", "CONNECTION_PASSWORD_FILE", Text(|s, v| s.connection_password_file = Some(v.path()))),
    ("defaults.become_password_file", "BECOME_PASSWORD_FILE", Text(|s, v| s.become_password_file = Some(v.path()))),

    ("defaults.ask_vault_pass", "ASK_VAULT_PASS", Flag(|s, on| s.ask_vault_pass = on)),
    ("defaults.vault_password_file", "VAULT_PASSWORD_FILE", Text(|s, v| s.vault_password_file = Some(v.path()))),
    ("defaults.vault_identity_list", "VAULT_IDENTITY_LIST", Text(|s, v| s.vault_identities = v.list(',').map(String::from).collect())),
    ("defaults.vault_encrypt_identity", "VAULT_ENCRYPT_IDENTITY", Text(|s, v| s.vault_encrypt_identity = Some(v.text.into()))),

    ("defaults.verbosity", "VERBOSITY", Number(|s, n| s.verbosity = n.try_into().unwrap_or(u8::MAX))),
    ("defaults.force_color", "FORCE_COLOR", Flag(|s, on| s.color = on.then_some(true))),
    ("defaults.nocolor", "NOCOLOR", Flag(|s, on| s.color = if on { Some(false) } else { s.color })),
    ("defaults.display_ok_hosts", "DISPLAY_OK_HOSTS", Flag(|s, on| s.hide_ok = !on)),
    ("defaults.display_skipped_hosts", "DISPLAY_SKIPPED_HOSTS", Flag(|s, on| s.hide_skipped = !on)),

    ("defaults.hash_behaviour", "HASH_BEHAVIOUR", Fixed("replace")),
    ("defaults.error_on_undefined_vars", "ERROR_ON_UNDEFINED_VARS", Fixed("true")),
    ("defaults.error_on_missing_handler", "ERROR_ON_MISSING_HANDLER", Fixed("true")),
    ("defaults.inject_facts_as_vars", "INJECT_FACT_VARS", Fixed("true")),
    ("defaults.private_role_vars", "PRIVATE_ROLE_VARS", Fixed("false")),
    ("defaults.jinja2_native", "JINJA2_NATIVE", Fixed("true")),
    ("defaults.fact_caching", "CACHE_PLUGIN", Fixed("memory")),
    ("defaults.executable", "EXECUTABLE", Fixed("/bin/sh")),
    ("defaults.retry_files_enabled", "RETRY_FILES_ENABLED", Fixed("false")),
    ("defaults.vault_id_match", "VAULT_ID_MATCH", Fixed("false")),
    ("defaults.playbook_vars_root", "PLAYBOOK_VARS_ROOT", Fixed("top")),
    ("defaults.force_valid_group_names", "TRANSFORM_INVALID_GROUP_CHARS", Fixed("never")),
    ("privilege_escalation.become_allow_same_user", "BECOME_ALLOW_SAME_USER", Fixed("false")),
];

/// Words in the names of settings for Ansible's own looks and plumbing, which change no result.
const COSMETIC: &[&str] = &[
    "cow",
    "color",
    "_warning",
    "callback",
    "pipelining",
    "control_path",
    "python",
    "galaxy",
    "_tmp",
    "_temp",
    "scp_",
    "sftp_",
    "transfer_method",
    "poll_interval",
    "retry_files_save_path",
    "enable_plugins",
    "inventory_enabled",
    "display_",
    "show_",
    "persistent_",
    "paramiko",
    "lint",
    "navigator",
];

/// Where a setting was given: a key of the file, or a variable.
struct Origin<'a> {
    name: String,
    at: Option<&'a Span>,
}

impl<'a> Origin<'a> {
    fn key(entry: &'a Entry) -> Self {
        Self {
            name: format!("`{}`", entry.key),
            at: Some(&entry.at),
        }
    }

    fn variable(name: &str) -> Self {
        Self {
            name: format!("ANSIBLE_{name}"),
            at: None,
        }
    }

    fn says(&self, rest: &str) -> Diagnostic {
        let problem = Diagnostic::new(format!("{} {rest}", self.name));
        match self.at {
            Some(span) => problem.at(span),
            None => problem,
        }
    }
}

pub(super) fn apply(settings: &mut Settings, entries: &[Entry]) -> Result<(), Diagnostic> {
    let file = settings.file.clone().unwrap_or_default();
    let directory = file.parent().unwrap_or(Path::new(""));
    let mut in_file: Vec<_> = entries
        .iter()
        .map(|entry| (format!("{}.{}", entry.section, entry.key), entry))
        .collect();
    let mut in_environment: Vec<(String, String)> = std::env::vars_os()
        .filter_map(|(name, value)| {
            Some((
                name.to_str()?.strip_prefix("ANSIBLE_")?.into(),
                value.into_string().ok()?,
            ))
        })
        .filter(|(name, _)| name != "CONFIG" && name != "HOME")
        .collect();

    for (keys, variables, action) in KEYS {
        let mut found = None;
        for (_, entry) in keys.split(' ').filter_map(|key| take(&mut in_file, key)) {
            if [" #", "\t#"].iter().any(|mark| entry.value.contains(mark)) {
                let kept =
                    Origin::key(entry).says("has a `#`, and what follows it, as part of its value");
                warn(kept.help("put a comment on its own line, or start it with `;`"));
            }
            found = Some((Origin::key(entry), entry.value.clone(), directory));
        }
        for (name, value) in variables
            .split(' ')
            .filter_map(|name| take(&mut in_environment, name))
        {
            found = Some((Origin::variable(&name), value, Path::new("")));
        }
        if let Some((origin, text, base)) = found {
            let given = Given {
                text: unquote(text.trim()),
                base,
            };
            action
                .apply(settings, &given, &origin)
                .map_err(|wanted| origin.says(&format!("is `{text}`; expected {wanted}")))?;
        }
    }
    if settings.forks == Some(0) {
        return Err(
            Diagnostic::new("the `forks` setting is 0, so nothing could run")
                .help("set it to 1 or more"),
        );
    }

    const UNKNOWN: &str = "is not a setting that pvbook supports, and has no effect";
    let matters = |name: &str| {
        !COSMETIC
            .iter()
            .any(|word| name.to_lowercase().contains(word))
    };
    for (_, entry) in in_file.iter().filter(|(name, _)| matters(name)) {
        let known = || {
            KEYS.iter()
                .flat_map(|(keys, ..)| keys.split(' '))
                .filter_map(|key| key.split_once('.'))
        };
        let unknown = Origin::key(entry).says(UNKNOWN);
        warn(match known().find(|(_, key)| *key == entry.key) {
            Some((section, _)) => unknown.help(format!("put it under `[{section}]`")),
            None => unknown.suggest(&entry.key, known().map(|(_, key)| key)),
        });
    }
    for (name, _) in in_environment.iter().filter(|(name, _)| matters(name)) {
        warn(Origin::variable(name).says(UNKNOWN));
    }
    Ok(())
}

fn take<T>(from: &mut Vec<(String, T)>, name: &str) -> Option<(String, T)> {
    from.iter()
        .position(|(known, _)| known == name)
        .map(|index| from.remove(index))
}

impl Use {
    /// The error is what the value should have been.
    fn apply(&self, settings: &mut Settings, given: &Given, origin: &Origin) -> Result<(), String> {
        let text = given.text;
        match self {
            _ if text.is_empty() => {}
            Flag(set) => set(settings, boolean(text).ok_or("true or false")?),
            Number(set) => set(settings, text.parse().map_err(|_| "a whole number")?),
            Text(set) => set(settings, given),
            Choice(choices, set) => {
                let choice = text.trim_start_matches("ansible.builtin.");
                if !choices.contains(&choice) {
                    return Err(format!("one of {}", choices.join(", ")));
                }
                set(settings, choice);
            }
            Variable(name) => settings.set(name, text),
            Fixed(always) => {
                if text != *always
                    && (boolean(always).is_none() || boolean(text) != boolean(always))
                {
                    warn(origin.says(&format!(
                        "is `{text}`, but pvbook always behaves as `{always}`"
                    )));
                }
            }
        }
        Ok(())
    }
}

impl Settings {
    /// Sets the default of a connection variable.
    pub fn set(&mut self, variable: &str, value: impl Into<Value>) {
        self.connection.insert(variable.into(), value.into());
    }
}

impl Given<'_> {
    fn list(&self, separator: char) -> impl Iterator<Item = &str> {
        self.text
            .split(separator)
            .map(|item| unquote(item.trim()))
            .filter(|item| !item.is_empty())
    }

    fn path(&self) -> PathBuf {
        self.base.join(expand(self.text))
    }

    fn paths(&self, separator: char) -> Vec<PathBuf> {
        self.list(separator)
            .map(|item| self.base.join(expand(item)))
            .collect()
    }
}

fn set_managed(settings: &mut Settings, given: &Given) {
    if given.text.contains(['{', '%']) {
        warn(Diagnostic::new(
            "the `ansible_managed` setting is used as it is written, with no placeholders",
        ));
    }
    settings.set("ansible_managed", given.text);
}

fn set_gathering(settings: &mut Settings, choice: &str) {
    settings.gathering = match choice {
        "explicit" => Gathering::Explicit,
        "smart" => Gathering::Smart,
        _ => Gathering::Implicit,
    };
}

fn unquote(text: &str) -> &str {
    let inside = |quote| {
        text.strip_prefix(quote)?
            .strip_suffix(quote)
            .filter(|inner: &&str| !inner.contains(quote))
    };
    inside('"').or_else(|| inside('\'')).unwrap_or(text)
}
