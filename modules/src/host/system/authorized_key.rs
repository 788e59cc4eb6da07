use pvbook_converge::{Error, Module, Observer, Plan, Report, Result, Spec};
use pvbook_remote::quote;
use schemars::JsonSchema;
use serde::Deserialize;

use super::account::{Account, LOOKUP, check_account_name};
use crate::arguments::{Presence, yes};
use crate::host::admin::{
    Answer, PlannedSteps, check_line, download, query_with_file, script, transition,
};
use crate::host::files::{Access, File, Mode, Probe, WriteOptions, normalized};

pub(super) static SPEC: Spec = Spec::host::<AuthorizedKey>("authorized_key")
    .collections(&["ansible.posix", "ansible.builtin"])
    .example(
        "- authorized_key:\n    user: deploy\n    key: \"{{ lookup('file', 'deploy.pub') }}\"\n",
    )
    .returns(&[
        ("keyfile", "The file of keys."),
        ("key", "As given."),
        ("user", "As given."),
    ]);

/// Adds or removes the SSH keys that may log in as a user.
#[derive(Deserialize, JsonSchema)]
struct AuthorizedKey {
    /// The user.
    user: String,
    /// Public keys, one a line, or a URL that the target fetches them from.
    key: String,
    /// Whether the keys should be there.
    #[serde(default)]
    state: Presence,
    /// Options to put before each key, such as `no-pty,from="192.0.2.0/24"`.
    key_options: Option<String>,
    /// A comment in place of each key's own.
    comment: Option<String>,
    /// Remove every other line.
    #[serde(default)]
    exclusive: bool,
    /// The file. The default is `.ssh/authorized_keys` in the user's home.
    path: Option<String>,
    /// Make the file's directory, and keep it private to the user.
    #[serde(default = "yes")]
    manage_dir: bool,
    /// If the file is a symbolic link, write through it. Otherwise such a write is refused.
    #[serde(default)]
    follow: bool,
    /// Check the certificate of a URL in `key`.
    #[serde(default = "yes")]
    validate_certs: bool,
}

#[derive(Clone)]
struct Key {
    options: Vec<String>,
    kind: String,
    data: String,
    comment: String,
}

/// Splits at each separator that is outside double quotes.
fn split_unquoted(text: &str, separators: &[char]) -> Vec<String> {
    let mut quoted = false;
    let mut escaped = false;
    let parts = text.split(|character| {
        quoted ^= character == '"' && !escaped;
        escaped = character == '\\' && !escaped;
        !quoted && separators.contains(&character)
    });
    parts
        .filter(|part| !part.is_empty())
        .map(str::to_owned)
        .collect()
}

impl Key {
    fn parse(line: &str) -> Option<Self> {
        let is_kind = |word: &str| {
            ["ssh-", "ecdsa-", "sk-", "rsa-", "webauthn-"]
                .iter()
                .any(|start| word.starts_with(start))
        };
        let line = line.trim();
        if line.starts_with('#') {
            return None;
        }
        let first = split_unquoted(line, &[' ', '\t']).into_iter().next()?;
        let options = if is_kind(&first) { "" } else { &first };
        let mut words = line.strip_prefix(options)?.split_whitespace();
        let kind = words.next().filter(|word| is_kind(word))?;
        let data = words.next()?;
        Some(Self {
            options: split_unquoted(options, &[',']),
            kind: kind.to_owned(),
            data: data.to_owned(),
            comment: words.collect::<Vec<_>>().join(" "),
        })
    }

    fn line(&self) -> String {
        format!(
            "{} {} {} {}",
            self.options.join(","),
            self.kind,
            self.data,
            self.comment
        )
        .trim()
        .to_owned()
    }

    fn same_as(&self, other: &Self) -> bool {
        let sorted = |key: &Self| {
            let mut key = key.clone();
            key.options.sort();
            key.line()
        };
        sorted(self) == sorted(other)
    }
}

struct Observed {
    answer: Answer,
    account: Account,
    file: File,
    keys: String,
}

impl AuthorizedKey {
    fn is_url(&self) -> bool {
        ["http://", "https://", "file://"]
            .iter()
            .any(|scheme| self.key.starts_with(scheme))
    }

    fn keys(&self, text: &str) -> Result<Vec<Key>> {
        let mut keys = Vec::new();
        let text = normalized(text.as_bytes());
        let given = text.lines().map(str::trim).enumerate();
        for (index, line) in given.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')) {
            // The line is not shown, as it may be a private key given by mistake.
            let invalid = || {
                Error::invalid(format!(
                    "line {} of `key` is not an SSH public key",
                    index + 1
                ))
                .at("key")
            };
            let mut key = Key::parse(line).ok_or_else(invalid)?;
            if let Some(options) = &self.key_options {
                key.options = split_unquoted(options, &[','])
                    .iter()
                    .map(|part| part.trim().to_owned())
                    .collect();
            }
            if let Some(comment) = &self.comment {
                key.comment = comment.split_whitespace().collect::<Vec<_>>().join(" ");
            }
            keys.push(key);
        }
        if keys.is_empty() && self.exclusive && self.state.wanted() {
            return Err(Error::invalid(
                "`key` holds no key, so `exclusive` would lock the user out",
            )
            .at("key")
            .help("to remove every key, remove the file with the file module"));
        }
        Ok(keys)
    }

    fn edited(&self, mut lines: Vec<String>, keys: &[Key]) -> Vec<String> {
        for key in keys {
            let has_same_key =
                |line: &String| Key::parse(line).is_some_and(|old| old.data == key.data);
            let exact = |line: &String| Key::parse(line).is_some_and(|old| old.same_as(key));
            lines.retain(|line| !has_same_key(line) || (self.state.wanted() && exact(line)));
            if self.state.wanted() && !lines.iter().any(exact) {
                lines.push(key.line());
            }
        }
        if self.exclusive && self.state.wanted() {
            let listed = |old: Key| keys.iter().any(|key| key.data == old.data);
            lines.retain(|line| Key::parse(line).is_some_and(listed));
        }
        lines
    }
}

impl Module for AuthorizedKey {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        check_account_name("user", &self.user)?;
        if let Some(options) = &self.key_options {
            check_line("key_options", options)?;
        }
        if self.is_url() {
            Ok(())
        } else {
            self.keys(&self.key).map(drop)
        }
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        let lookup = format!(
            "{LOOKUP}pv_field account; pv_entry passwd {}",
            quote(&self.user)
        );
        let guess = self
            .path
            .clone()
            .unwrap_or_else(|| format!("~{}/.ssh/authorized_keys", self.user));
        let (mut file, answer) = query_with_file(observer, &guess, &lookup).await?;
        let account = Account::parse(&answer.get("account"), &self.user)
            .ok_or_else(|| answer.missing(format!("there is no user {}", self.user)))?;
        // The shell expands `~name` only for plain names.
        if self.path.is_none() && file.path.starts_with('~') {
            let path = format!("{}/.ssh/authorized_keys", account.home);
            file = Probe::exact(&path)
                .follow(true)
                .content()
                .on(observer)
                .await?;
        }
        let keys = if self.is_url() {
            normalized(&download(observer, &self.key, self.validate_certs).await?)
        } else {
            self.key.clone()
        };
        Ok(Observed {
            answer,
            account,
            file,
            keys,
        })
    }

    fn plan(
        &self,
        Observed {
            answer,
            account,
            file,
            keys,
        }: Observed,
    ) -> Result<Plan> {
        let report = Report::new()
            .with("user", self.user.as_str())
            .with("key", self.key.as_str())
            .with("keyfile", file.path.as_str())
            .with("state", self.state.name())
            .with("key_options", self.key_options.clone())
            .with("comment", self.comment.clone())
            .with("exclusive", self.exclusive)
            .with("path", self.path.clone())
            .with("manage_dir", self.manage_dir)
            .with("follow", self.follow)
            .with("validate_certs", self.validate_certs)
            .warn_all(file.format_warning());
        let before = file.lines()?;
        let after = self.edited(before.clone(), &self.keys(&keys)?);
        if before == after {
            return Ok(report.into());
        }
        // On a PVE node root's file is a link into the cluster's file system, and replacing it cuts the node off.
        if file.link.is_some() && !self.follow {
            return Err(Error::failed(format!(
                "{} is a symbolic link to {}",
                file.path, file.real
            ))
            .help("set `follow: true` to change the file that it leads to"));
        }
        let mut work = PlannedSteps::default();
        let uid = account.uid.to_string();
        let gid = account.gid.to_string();
        if self.manage_dir {
            let text = format!(
                "d=$(dirname -- {}); [ ! -L \"$d\" ] || exit 0\n\
                 [ -d \"$d\" ] || mkdir -m 700 -- \"$d\" || exit\n\
                 chown -h {uid}:{gid} -- \"$d\" && chmod 700 -- \"$d\" || exit\n\
                 ! pv_has restorecon || restorecon \"$d\" || :",
                quote(&file.path)
            );
            let directory = format!("the directory of {}", file.path);
            let mut diffs = Vec::new();
            if !file.parent_exists {
                diffs.push(transition(&directory, "absent", "present"));
            }
            let step = answer.step("accounts", format!("secure {directory}"), script(&text));
            work.add(step, diffs);
        }
        let private = Access {
            owner: Some(uid),
            group: Some(gid),
            mode: Some(Mode::Text("0600".into())),
            ..Access::default()
        };
        let access = if file.link.is_some() {
            Access::default()
        } else {
            private
        };
        work.edit(file.edit_lines(
            &after,
            WriteOptions {
                parents: true,
                ..WriteOptions::new(&access)
            },
        )?);
        Ok(work.plan(report))
    }
}
