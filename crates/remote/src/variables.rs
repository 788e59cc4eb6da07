//! Reading a [`Target`] from Ansible's connection variables.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value, json};

use crate::target::{Become, DEFAULT_TIMEOUT, Guest, Login, Method, Password, Route, Ssh};
use crate::{Error, Target, host_key};

/// What keywords, flags and configuration say about connections. `ansible_*` variables win over it.
#[derive(Clone, Default)]
pub struct Defaults {
    pub connection: Option<String>,
    pub user: Option<String>,
    pub port: Option<u16>,
    pub private_key_file: Option<String>,
    pub password: Option<String>,
    pub ssh_executable: Option<String>,
    pub ssh_args: Option<String>,
    pub ssh_common_args: Option<String>,
    pub ssh_extra_args: Option<String>,
    /// For connecting, and for switching user.
    pub timeout: Option<Duration>,
    pub retries: Option<u32>,
    /// A boolean, or `accept-new`.
    pub host_key_checking: Option<String>,
    pub become_enabled: bool,
    pub become_method: Option<String>,
    pub become_user: Option<String>,
    pub become_password: Option<String>,
    pub become_exe: Option<String>,
    pub become_flags: Option<String>,
    pub environment: Vec<(String, String)>,
}

struct Variables<'a> {
    host: &'a str,
    lookup: &'a dyn Fn(&str) -> Option<Value>,
}

impl Variables<'_> {
    fn invalid(&self, problem: impl std::fmt::Display) -> Error {
        Error::Setting {
            host: self.host.to_owned(),
            problem: problem.to_string(),
        }
    }

    /// The first of `names` that is set, else `default`. Empty text counts as no setting.
    fn text(&self, names: &[&str], default: &Option<String>) -> Result<Option<String>, Error> {
        for name in names {
            match (self.lookup)(name) {
                None | Some(Value::Null) => {}
                Some(Value::String(text)) => return Ok(Some(text).filter(|text| !text.is_empty())),
                Some(scalar @ (Value::Number(_) | Value::Bool(_))) => {
                    return Ok(Some(scalar.to_string()));
                }
                Some(_) => {
                    return Err(self.invalid(format!("{name} must be text, not a list or a map")));
                }
            }
        }
        Ok(default.clone().filter(|text| !text.is_empty()))
    }

    fn number<T: std::str::FromStr>(&self, names: &[&str]) -> Result<Option<T>, Error> {
        let Some(text) = self.text(names, &None)? else {
            return Ok(None);
        };
        let wrong = |_| {
            self.invalid(format!(
                "`{text}` is not a valid number for {}",
                names.join(" or ")
            ))
        };
        text.trim().parse().map(Some).map_err(wrong)
    }

    fn words(
        &self,
        names: &[&str],
        default: &Option<String>,
    ) -> Result<Option<Vec<String>>, Error> {
        let wrong = |_| self.invalid(format!("{} has an unclosed quote", names.join(" or ")));
        self.text(names, default)?
            .map(|text| shell_words::split(&text).map_err(wrong))
            .transpose()
    }

    fn ssh(&self, defaults: &Defaults) -> Result<Ssh, Error> {
        let mut arguments = Vec::new();
        for (name, default) in [
            ("ansible_ssh_args", &defaults.ssh_args),
            ("ansible_ssh_common_args", &defaults.ssh_common_args),
            ("ansible_ssh_extra_args", &defaults.ssh_extra_args),
        ] {
            arguments.extend(self.words(&[name], default)?.unwrap_or_default());
        }
        let checking = ["ansible_ssh_host_key_checking", "ansible_host_key_checking"];
        let host_keys = match self
            .text(&checking, &defaults.host_key_checking)?
            .as_deref()
        {
            None => None,
            Some("accept-new") => Some("accept-new"),
            Some(text) => match boolean(text) {
                Some(true) => None,
                Some(false) => Some("no"),
                None => {
                    return Err(self.invalid(format!(
                        "host key checking is true, false or accept-new, not `{text}`"
                    )));
                }
            },
        };
        let key = ["ansible_ssh_private_key_file", "ansible_private_key_file"];
        let password = [
            "ansible_ssh_password",
            "ansible_ssh_pass",
            "ansible_password",
        ];
        let timeout = self.number::<u32>(&["ansible_ssh_timeout", "ansible_timeout"])?;
        let ssh = Ssh {
            program: self
                .text(&["ansible_ssh_executable"], &defaults.ssh_executable)?
                .unwrap_or("ssh".into()),
            address: self
                .text(&["ansible_ssh_host", "ansible_host"], &None)?
                .unwrap_or(self.host.into()),
            user: self.text(&["ansible_ssh_user", "ansible_user"], &defaults.user)?,
            port: self
                .number(&["ansible_ssh_port", "ansible_port"])?
                .or(defaults.port),
            key: self.text(&key, &defaults.private_key_file)?,
            password: self.text(&password, &defaults.password)?.map(Password),
            arguments,
            host_keys,
            learnt_keys: Vec::new(),
            timeout: timeout
                .map(|s| Duration::from_secs(s.into()))
                .or(defaults.timeout)
                .unwrap_or(DEFAULT_TIMEOUT),
            retries: self
                .number(&["ansible_ssh_retries"])?
                .or(defaults.retries)
                .unwrap_or(0),
        };
        ssh.check().map_err(|problem| self.invalid(problem))?;
        Ok(ssh)
    }

    fn escalation(&self, defaults: &Defaults) -> Result<Option<Become>, Error> {
        let enabled = match self.text(&["ansible_become"], &None)? {
            None => defaults.become_enabled,
            Some(text) => boolean(&text).ok_or_else(|| {
                self.invalid(format!("ansible_become is true or false, not `{text}`"))
            })?,
        };
        if !enabled {
            return Ok(None);
        }
        let method = self.text(&["ansible_become_method"], &defaults.become_method)?;
        let method = match method.as_deref().map(short_name) {
            None | Some("sudo") => Method::Sudo,
            Some("su") => Method::Su,
            Some(other) => {
                return Err(self.invalid(format!(
                    "the become method `{other}` is not supported; use sudo or su"
                )));
            }
        };
        let own = |setting: &str| format!("ansible_{}_{setting}", method.name());
        let user = self.text(
            &[&own("user"), "ansible_become_user"],
            &defaults.become_user,
        )?;
        let user = user.unwrap_or("root".into());
        if user.starts_with('-') || user.contains(char::is_control) {
            return Err(self.invalid(format!("{user:?} is not a user name")));
        }
        let password = [
            &own("pass"),
            "ansible_become_pass",
            "ansible_become_password",
        ];
        Ok(Some(Become {
            method,
            user,
            password: self
                .text(&password, &defaults.become_password)?
                .map(Password),
            program: self.text(&[&own("exe"), "ansible_become_exe"], &defaults.become_exe)?,
            flags: self.words(
                &[&own("flags"), "ansible_become_flags"],
                &defaults.become_flags,
            )?,
        }))
    }
}

fn boolean(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "y" | "t" | "1" => Some(true),
        "false" | "no" | "off" | "n" | "f" | "0" => Some(false),
        _ => None,
    }
}

fn short_name(name: &str) -> &str {
    [
        "ansible.builtin.",
        "ansible.legacy.",
        "community.proxmox.",
        "community.general.",
    ]
    .iter()
    .find_map(|prefix| name.strip_prefix(prefix))
    .unwrap_or(name)
}

impl Target {
    /// The variables that take Ansible to the same machine as the same user. Some are null.
    pub fn ansible_variables(&self) -> Result<Map<String, Value>, Error> {
        let plain =
            |password: &Option<Password>| password.as_ref().map(|password| password.0.clone());
        let connection = match &self.login.route {
            Route::Local => json!({"connection": "local"}),
            Route::Ssh(ssh) => {
                let host_keys = ssh
                    .host_keys
                    .map(|setting| format!("-oStrictHostKeyChecking={setting}"));
                let learnt_keys = host_key::accept_only(&ssh.learnt_keys);
                json!({
                    "connection": "ssh",
                    "host": ssh.address,
                    "user": ssh.user,
                    "port": ssh.port,
                    "password": plain(&ssh.password),
                    "ssh_private_key_file": ssh.key,
                    "ssh_executable": ssh.program,
                    "ssh_timeout": ssh.timeout.as_secs(),
                    // These also reach sftp and scp, which the extra arguments do not.
                    "ssh_common_args": shell_words::join(learnt_keys.iter().chain(&ssh.arguments).chain(&host_keys)),
                })
            }
            Route::Guest(..) | Route::Container { .. } => {
                return Err(Error::Invalid(format!(
                    "Ansible can reach {} only over ssh",
                    self.name()
                )));
            }
        };
        let escalation = self
            .login
            .escalation
            .as_ref()
            .map_or(json!({"become": false}), |other| {
                json!({
                    "become": true,
                    "become_method": other.method.name(),
                    "become_user": other.user,
                    "become_password": plain(&other.password),
                    "become_exe": other.program,
                    "become_flags": other.flags.as_ref().map(shell_words::join),
                })
            });
        let settings = [&connection, &escalation]
            .into_iter()
            .filter_map(Value::as_object)
            .flatten();
        Ok(settings
            .map(|(name, value)| (format!("ansible_{name}"), value.clone()))
            .collect())
    }

    /// The target that a host's variables describe. `lookup` gives a variable's rendered value.
    pub fn from_vars(
        host_name: &str,
        lookup: &dyn Fn(&str) -> Option<Value>,
        defaults: &Defaults,
    ) -> Result<Self, Error> {
        let vars = Variables {
            host: host_name,
            lookup,
        };
        let connection = vars.text(&["ansible_connection"], &defaults.connection)?;
        let connection = connection.as_deref().map_or("ssh", short_name);
        let route = match connection {
            "ssh" | "smart" | "proxmox_pct_remote" => Route::Ssh(vars.ssh(defaults)?),
            "local" => Route::Local,
            "qemu_agent" => Route::Guest(Guest::Agent, vars.number(&["pve_vmid"])?),
            "pct" => Route::Guest(Guest::Container, vars.number(&["pve_vmid"])?),
            other => {
                return Err(vars.invalid(format!(
                    "the connection `{other}` is not supported; use ssh, local, qemu_agent or pct"
                )));
            }
        };
        let is_name = |name: &str| {
            name.starts_with(|c: char| !c.is_ascii_digit())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        if let Some((name, _)) = defaults.environment.iter().find(|(name, _)| !is_name(name)) {
            return Err(vars.invalid(format!(
                "{name:?} cannot be the name of an environment variable"
            )));
        }
        let login = Login {
            name: host_name.to_owned(),
            route,
            shell: vars
                .text(&["ansible_shell_executable"], &None)?
                .unwrap_or("/bin/sh".into()),
            escalation: vars.escalation(defaults)?,
        };
        let target = Self {
            login: Arc::new(login),
            environment: defaults.environment.clone(),
        };
        if connection != "proxmox_pct_remote" {
            return Ok(target);
        }
        // With Ansible's plugin of this name, the SSH variables describe the container's node.
        let vmid = vars.number(&["proxmox_vmid", "pve_vmid"])?;
        let vmid = vmid
            .ok_or_else(|| vars.invalid("the connection proxmox_pct_remote needs proxmox_vmid"))?;
        Ok(target.in_container(&Self::new(host_name, target.login.route.clone()), vmid))
    }
}
