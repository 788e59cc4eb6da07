//! The flags that say how to log in and whom to become, and the passwords that they ask for or read.

use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::Failure;
use crate::config::Settings;
use crate::paths::expand;
use crate::template::{self, Var, Vars};
use crate::{report, secrets, source};

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct ConnectionFlags {
    /// Log in as this user
    #[arg(short, long)]
    user: Option<String>,
    /// How to reach hosts, such as ssh or local
    #[arg(short, long, value_name = "TYPE")]
    connection: Option<String>,
    /// Log in with this key
    #[arg(long, alias = "key-file", value_name = "FILE")]
    private_key: Option<String>,
    /// How long to wait for a connection
    #[arg(short = 'T', long, value_name = "SECONDS")]
    timeout: Option<u32>,
    /// Arguments for ssh, such as a jump host
    #[arg(long, value_name = "ARGS", allow_hyphen_values = true)]
    ssh_common_args: Option<String>,
    /// More arguments for ssh
    #[arg(long, value_name = "ARGS", allow_hyphen_values = true)]
    ssh_extra_args: Option<String>,
    /// Ask for the login password
    #[arg(short = 'k', long)]
    ask_pass: bool,
    /// Read the login password from a file, or from a program's output
    #[arg(
        long,
        alias = "conn-pass-file",
        value_name = "FILE",
        conflicts_with = "ask_pass"
    )]
    connection_password_file: Option<PathBuf>,
    /// Run tasks as another user, root by default
    #[arg(short = 'b', long = "become")]
    escalate: bool,
    /// The user to become
    #[arg(long, value_name = "USER")]
    become_user: Option<String>,
    /// How to become that user: sudo or su
    #[arg(long, value_name = "METHOD")]
    become_method: Option<String>,
    /// Ask for the become password
    #[arg(short = 'K', long)]
    ask_become_pass: bool,
    /// Read the become password from a file, or from a program's output
    #[arg(
        long,
        alias = "become-pass-file",
        value_name = "FILE",
        conflicts_with = "ask_become_pass"
    )]
    become_password_file: Option<PathBuf>,
}

impl ConnectionFlags {
    /// The settings with the flags on top, as variables. It asks for the passwords.
    pub fn variables(&self, settings: &Settings) -> Result<Vars, Failure> {
        let login = password(
            "SSH password",
            (self.ask_pass, self.connection_password_file.as_deref()),
            (
                settings.ask_pass,
                settings.connection_password_file.as_deref(),
            ),
        )?;
        let escalation = password(
            "Become password",
            (self.ask_become_pass, self.become_password_file.as_deref()),
            (
                settings.ask_become_pass,
                settings.become_password_file.as_deref(),
            ),
        )?;
        // As in Ansible, an empty answer means the login password.
        let escalation = escalation.and_then(|given| {
            if given.is_empty() {
                login.clone()
            } else {
                Some(given)
            }
        });
        let key = self
            .private_key
            .as_deref()
            .map(|key| expand(key).to_string_lossy().into_owned());
        let flags = [
            ("ansible_user", self.user.clone()),
            ("ansible_connection", self.connection.clone()),
            ("ansible_ssh_private_key_file", key),
            (
                "ansible_ssh_timeout",
                self.timeout.map(|seconds| seconds.to_string()),
            ),
            ("ansible_ssh_common_args", self.ssh_common_args.clone()),
            ("ansible_ssh_extra_args", self.ssh_extra_args.clone()),
            ("ansible_password", login),
            ("ansible_become_user", self.become_user.clone()),
            ("ansible_become_method", self.become_method.clone()),
            ("ansible_become_password", escalation),
        ];
        let mut values = settings.connection.clone();
        values.extend(
            flags
                .into_iter()
                .filter_map(|(name, value)| Some((name.to_owned(), value?.into()))),
        );
        if self.escalate {
            values.insert("ansible_become".to_owned(), true.into());
        }
        Ok(values
            .iter()
            .map(|(name, value)| (name.as_str().into(), Var::Data(template::from_json(value))))
            .collect())
    }
}

/// Whether to ask, and the file to read.
type Source<'a> = (bool, Option<&'a Path>);

fn password(what: &str, flags: Source, settings: Source) -> Result<Option<String>, Failure> {
    let password = match if flags == (false, None) {
        settings
    } else {
        flags
    } {
        (true, _) => report::ask(&format!("{what}: "), true)?.ok_or_else(|| {
            format!(
                "there is no terminal to ask for the {what} at; give a password file (see --help)"
            )
        })?,
        (false, Some(file)) => read_password(file)
            .map_err(|why| format!("cannot get the {what} from {}: {why}", file.display()))?,
        (false, None) => return Ok(None),
    };
    secrets::register(&password);
    Ok(Some(password))
}

fn read_password(file: &Path) -> Result<String, Box<dyn std::error::Error>> {
    let mut bytes = Vec::new();
    if file == Path::new("-") {
        std::io::stdin().read_to_end(&mut bytes)?;
    } else if std::fs::metadata(file)?.permissions().mode() & 0o111 == 0 {
        bytes = std::fs::read(file)?;
    } else {
        let output = std::process::Command::new(std::path::absolute(file)?).output()?;
        if !output.status.success() {
            return Err(format!("it is a program, and ended with {}", output.status).into());
        }
        bytes = output.stdout;
    }
    match source::decode(file, &bytes)?.trim_end_matches('\n') {
        "" => Err("it is empty".into()),
        password => Ok(password.to_owned()),
    }
}
