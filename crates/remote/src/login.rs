//! Opening a shell: starting `ssh`, entering a container, switching user.

use std::path::Path;
use std::time::Duration;

use tokio::process::Command;
use tokio::time::timeout;

use crate::session::Session;
use crate::stream::find;
use crate::target::{Become, Login, Method, Route, Ssh};
use crate::{Error, host_key, quote, wire};

/// Answers `ssh`'s password prompts from the environment, and declines its questions.
pub(crate) const ASKPASS: &str = "#!/bin/sh\n\
    case $1 in *'(yes/no'*) exit 1;; esac\n\
    printf '%s\\n' \"$PVBOOK_SSH_PASSWORD\"\n";

/// Added to the connection timeout for what follows the greeting: keys, PAM, a login shell's files.
const LOGIN_GRACE: Duration = Duration::from_secs(50);

impl Ssh {
    /// Refuses an address or a user name with special characters, because `ssh_config` can put both into a shell
    /// command (`%h`, `%r`).
    pub fn check(&self) -> Result<(), String> {
        let plain = |text: &str, extra: &str| {
            !text.is_empty()
                && !text.starts_with('-')
                && text
                    .chars()
                    .all(|c| c.is_alphanumeric() || "._-@".contains(c) || extra.contains(c))
        };
        if !plain(&self.address, ":%[]+/=") {
            return Err(format!("{:?} is not a host name or address", self.address));
        }
        match &self.user {
            Some(user) if !plain(user, "\\+:") => Err(format!("{user:?} is not a user name")),
            _ => Ok(()),
        }
    }

    fn command(&self, shell: &str, askpass: Option<&Path>) -> Command {
        let mut command = Command::new(&self.program);
        // `ssh` keeps the first value that it is given for an option. These come before the user's
        // because the protocol needs them. pvbook closes its connections, so none may be the ControlMaster of others.
        command.args(["-o", "ControlMaster=no", "-o", "RemoteCommand=none"]);
        command
            .args(host_key::accept_only(&self.learnt_keys))
            .args(&self.arguments);
        let mut option = |text: String| {
            command.arg("-o").arg(text);
        };
        option(format!("ConnectTimeout={}", self.timeout.as_secs().max(1)));
        option("ServerAliveInterval=15".into());
        if let Some(setting) = self.host_keys {
            option(format!("StrictHostKeyChecking={setting}"));
        }
        if self.password.is_some() {
            option("NumberOfPasswordPrompts=1".into());
        } else {
            option("BatchMode=yes".into());
        }
        for (flag, value) in [
            ("-l", &self.user),
            ("-i", &self.key),
            ("-p", &self.port.map(|p| p.to_string())),
        ] {
            if let Some(value) = value {
                command.arg(flag).arg(value);
            }
        }
        // Outside the terminal's process group a prompt would hang, also a jump host's.
        command
            .env("SSH_ASKPASS_REQUIRE", "force")
            .env("SSH_ASKPASS", askpass.unwrap_or(Path::new("false")));
        if let Some(password) = &self.password {
            command.env("PVBOOK_SSH_PASSWORD", &password.0);
        }
        // One plain word means the same to every login shell.
        command
            .args(["-T", "--", self.address.trim_matches(['[', ']'])])
            .arg(format!("exec {}", quote(shell)));
        command
    }
}

impl Become {
    /// The command that runs `inner`, a command line, as the other user.
    pub fn command(&self, inner: &str, prompt: &str) -> String {
        let program = self.program.as_deref().unwrap_or(self.method.name());
        let default: &[&str] = if self.method == Method::Sudo {
            &["-H"]
        } else {
            &[]
        };
        let flags: Vec<&str> = match &self.flags {
            Some(flags) => flags.iter().map(String::as_str).collect(),
            None => default.to_vec(),
        };
        let asks = self.method == Method::Sudo && self.password.is_some();
        let kept = flags
            .iter()
            .filter(|flag| !(asks && matches!(**flag, "-n" | "--non-interactive")));
        let flags = kept.map(|flag| quote(flag)).collect::<Vec<_>>().join(" ");
        let user = quote(&self.user);
        // As in Ansible, the program is shell text, so that `sudo su -` works.
        match self.method {
            Method::Sudo if asks => format!("{program} {flags} -S -p {prompt} -u {user} {inner}"),
            Method::Sudo => format!("{program} {flags} -n -u {user} {inner}"),
            Method::Su => format!("{program} {flags} {user} -c {}", quote(inner)),
        }
    }

    /// A test that succeeds if there is nothing to switch. A node has no sudo, and root needs none.
    pub fn is_already_user(&self) -> String {
        format!("[ \"$(id -un 2>/dev/null)\" = {} ]", quote(&self.user))
    }
}

/// Kills the process unless the login completes, also when the future is dropped.
struct LoginGuard(Option<Session>);

impl Drop for LoginGuard {
    fn drop(&mut self) {
        if let Some(session) = &mut self.0 {
            session.abandon();
        }
    }
}

pub(crate) async fn open(login: &Login, askpass: Option<&Path>) -> Result<Session, Error> {
    let unreachable = |reason| Error::Unreachable {
        host: login.name.clone(),
        reason,
    };
    let outermost = match &login.route {
        Route::Container { node, .. } => node,
        _ => login,
    };
    let command = match &outermost.route {
        Route::Local => Command::new(&outermost.shell),
        Route::Ssh(ssh) => {
            ssh.check().map_err(Error::Invalid)?;
            ssh.command(&outermost.shell, askpass)
        }
        Route::Guest(..) | Route::Container { .. } => {
            return Err(unreachable(
                "this connection needs a Proxmox VE cluster".into(),
            ));
        }
    };
    let program = command
        .as_std()
        .get_program()
        .to_string_lossy()
        .into_owned();
    tracing::debug!(host = login.name, program, "opening a shell");
    let session = Session::spawn(command)
        .map_err(|error| unreachable(format!("cannot start {program}: {error}")))?;
    let mut attempt = LoginGuard(None);
    let session = attempt.0.insert(session);
    let time_limit = login.ssh().map_or(Duration::ZERO, |ssh| ssh.timeout) + LOGIN_GRACE;

    let mark = wire::mark();
    step(session, &wire::announce(&mark), &mark, None, time_limit)
        .await
        .map_err(|words| unreachable(with_advice(words)))?;
    switch_user(session, outermost, time_limit).await?;
    if let Route::Container { vmid, .. } = login.route {
        let mark = wire::mark();
        let line = format!(
            "PATH=$PATH:/usr/sbin; exec pct exec {vmid} -- {}",
            new_shell(&login.shell, &mark)
        );
        let entered = step(session, &line, &mark, None, time_limit).await;
        entered.map_err(|words| unreachable(format!("pct exec {vmid} failed: {words}")))?;
        switch_user(session, login, time_limit).await?;
    }
    let closed = || unreachable("the shell ended at once".into());
    session
        .send(wire::PRELUDE.as_bytes())
        .await
        .map_err(|_| closed())?;
    attempt.0.take().ok_or_else(closed)
}

fn new_shell(shell: &str, mark: &str) -> String {
    format!(
        "{} -c {}",
        quote(shell),
        quote(&format!("{}; exec {}", wire::announce(mark), quote(shell)))
    )
}

async fn switch_user(
    session: &mut Session,
    login: &Login,
    time_limit: Duration,
) -> Result<(), Error> {
    let Some(escalation) = &login.escalation else {
        return Ok(());
    };
    let mark = wire::mark();
    let command = escalation.command(&new_shell(&login.shell, &mark), SUDO_PROMPT);
    let line = format!(
        "{} || exec {command}; {}",
        escalation.is_already_user(),
        wire::announce(&mark)
    );
    step(session, &line, &mark, Some(escalation), time_limit)
        .await
        .map_err(|mut reason| {
            if reason.contains("password is required") {
                reason.push_str("; set ansible_become_password or pass --ask-become-pass");
            }
            let host = login.name.clone();
            let user = escalation.user.clone();
            Error::Become {
                host,
                user,
                method: escalation.method.name(),
                reason,
            }
        })
}

const SUDO_PROMPT: &str = "pvbook-password:";

fn is_prompt(method: Method, pending: &[u8]) -> bool {
    let text = String::from_utf8_lossy(pending);
    // su's prompt is translated, but is always an unfinished line that ends in a colon.
    let line = text.rsplit('\n').next().unwrap_or_default().trim_end();
    match method {
        // sudo-rs puts the prompt in brackets, before PAM's own: `[sudo: PROMPT] Password: ` (src/pam/converse.rs).
        Method::Sudo => {
            line.ends_with(SUDO_PROMPT) || line.contains(&format!("[sudo: {SUDO_PROMPT}]"))
        }
        Method::Su => line.ends_with([':', '：']) && !matches!(line, "su:" | "sudo:"),
    }
}

/// Sends one line and waits for its mark, answering one password prompt. Nothing else is sent
/// meanwhile, so a password is never read as a command, nor a command as a password.
async fn step(
    session: &mut Session,
    line: &str,
    mark: &str,
    escalation: Option<&Become>,
    time_limit: Duration,
) -> Result<(), String> {
    let converse = async {
        let mut answered = false;
        session
            .send(format!("{line}\n").as_bytes())
            .await
            .map_err(|_| None)?;
        while find(session.stdout.pending(), mark).is_none() {
            if let Some(escalation) = escalation
                && (is_prompt(escalation.method, session.stderr.pending())
                    || is_prompt(escalation.method, session.stdout.pending()))
            {
                let password = match &escalation.password {
                    None => return Err(Some("a password is required")),
                    Some(_) if answered => return Err(Some("the password is incorrect")),
                    Some(password) if password.0.contains('\n') => {
                        return Err(Some("the password holds a line break"));
                    }
                    Some(password) => password,
                };
                session.stderr.pending().clear();
                session.stdout.pending().clear();
                session
                    .send(format!("{}\n", password.0).as_bytes())
                    .await
                    .map_err(|_| None)?;
                answered = true;
            }
            let stdout = &mut session.stdout;
            let stderr = &mut session.stderr;
            tokio::select! { read = stdout.fill() => read, read = stderr.fill() => read }
                .map_err(|_| None)?;
        }
        tokio::try_join!(session.stdout.skip(mark), session.stderr.skip(mark))
            .map(drop)
            .map_err(|_| None)
    };
    match timeout(time_limit, converse).await {
        Ok(Ok(())) => Ok(()),
        Ok(Err(Some(reason))) => Err(reason.to_owned()),
        Ok(Err(None)) => {
            let mut words = session.remaining_stderr().await;
            if words.is_empty() {
                // Cloud images refuse root with a line on standard output.
                words = String::from_utf8_lossy(session.stdout.pending())
                    .trim()
                    .chars()
                    .take(400)
                    .collect();
            }
            Err(if words.is_empty() {
                "the shell ended without a word".to_owned()
            } else {
                words
            })
        }
        Err(_) => Err(format!(
            "no shell after {time_limit:?}. {}",
            session.remaining_stderr().await
        )
        .trim()
        .to_owned()),
    }
}

fn with_advice(words: String) -> String {
    let advice = if words.contains("IDENTIFICATION HAS CHANGED")
        || words.contains("has changed and you")
    {
        "If the machine was rebuilt, remove its old key with `ssh-keygen -R`"
    } else if words.contains("Host key verification failed") {
        "Add the host's key to known_hosts, or for a new machine set `ansible_host_key_checking: accept-new`"
    } else if words.contains("Permission denied (") {
        "Check ansible_user, and the key or password"
    } else {
        return words;
    };
    format!("{}. {advice}", words.trim_end_matches('.'))
}
