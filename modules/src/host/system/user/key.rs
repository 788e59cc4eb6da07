//! The SSH key that `user` can generate.

use pvbook_converge::{Error, Report, Result};
use pvbook_remote::quote;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::host::admin::{Answer, PlannedSteps, check_line, option, script, transition};
use crate::host::files::expand;
use crate::host::system::account::Account;
use crate::host::system::keygen::{self, Summary};

#[derive(Deserialize, JsonSchema)]
pub(super) struct UserKey {
    /// Give the user an SSH key, unless there is one.
    #[serde(default)]
    generate_ssh_key: bool,
    /// The kind of key. The default is `rsa`.
    ssh_key_type: Option<String>,
    /// The key's size.
    ssh_key_bits: Option<u32>,
    /// The key's path, from the home directory. The default is `.ssh/id_TYPE`. `~` is the home of whoever runs the task.
    ssh_key_file: Option<String>,
    /// The key's comment.
    ssh_key_comment: Option<String>,
    /// The key's passphrase.
    #[schemars(extend("writeOnly" = true))]
    ssh_key_passphrase: Option<String>,
}

impl UserKey {
    pub const LABEL: &str = "generate an SSH key";

    fn kind(&self) -> &str {
        self.ssh_key_type.as_deref().unwrap_or("rsa")
    }

    /// Shell text that expects the home directory in `$h`.
    pub fn probe(&self) -> String {
        if !self.generate_ssh_key {
            return String::new();
        }
        let file = self
            .ssh_key_file
            .clone()
            .unwrap_or_else(|| format!(".ssh/id_{}", self.kind()));
        format!(
            "k={}; case $k in /*) ;; *) k=$h/$k;; esac; pv_field key_file \"$k\"\n\
             if [ -e \"$k\" ] || [ -e \"$k.pub\" ]; then\n\
             pv_field fingerprint; ssh-keygen -l -f \"$k\"; pv_field public; cat \"$k.pub\"\nfi\n",
            expand(&file)
        )
    }

    pub fn describe(&self, report: Report, answer: &Answer) -> Report {
        if !answer.has("public") {
            return report;
        }
        report
            .with("ssh_key_file", answer.get("key_file"))
            .with("ssh_fingerprint", answer.get("fingerprint"))
            .with("ssh_public_key", answer.get("public"))
    }

    /// A warning if the key that is there has another type, size or comment than the task gives.
    pub fn difference(&self, answer: &Answer) -> Option<String> {
        let fingerprint = answer.get("fingerprint");
        let Summary {
            bits,
            comment,
            kind,
            ..
        } = Summary::parse(&fingerprint)?;
        let has_one_size = kind.starts_with("ED25519");
        let argument = if self
            .ssh_key_type
            .as_ref()
            .is_some_and(|wanted| !wanted.eq_ignore_ascii_case(kind))
        {
            "ssh_key_type"
        } else if !has_one_size
            && self
                .ssh_key_bits
                .is_some_and(|wanted| wanted > 0 && bits.parse() != Ok(wanted))
        {
            "ssh_key_bits"
        } else if self
            .ssh_key_comment
            .as_ref()
            .is_some_and(|wanted| !wanted.is_empty() && wanted != comment)
        {
            "ssh_key_comment"
        } else {
            return None;
        };
        Some(format!(
            "{} does not match `{argument}`; `force` replaces the key",
            answer.get("key_file")
        ))
    }

    pub fn generate(
        &self,
        answer: &Answer,
        account: &Account,
        force: bool,
        work: &mut PlannedSteps,
    ) -> Result<()> {
        if !self.generate_ssh_key || (answer.has("public") && !force) {
            return Ok(());
        }
        let path = answer.get("key_file");
        if answer.has("home_is_missing") && path.starts_with(&account.home) {
            return Err(Error::failed(format!(
                "there is no home directory {} for the key",
                account.home
            )));
        }
        let comment = self
            .ssh_key_comment
            .as_deref()
            .map_or("\"ansible-generated on $(uname -n)\"".into(), quote);
        let passphrase = self.ssh_key_passphrase.as_deref();
        check_line("ssh_key_passphrase", passphrase.unwrap_or_default())?;
        let bits = option("-b", self.ssh_key_bits.filter(|bits| *bits > 0));
        let arguments = format!(" -t {}{bits} -C {comment}", quote(self.kind()));
        let text = format!(
            "pv_need ssh-keygen; k={} o={}:{}; d=${{k%/*}}/\n\
             [ -d \"$d\" ] || {{ mkdir -m 700 \"$d\" && chown -h $o \"${{k%/*}}\"; }} || exit\n\
             {}! pv_has restorecon || restorecon \"$d\" || :",
            quote(&path),
            account.uid,
            account.gid,
            keygen::generate(passphrase, &arguments, "chown $o \"$t/key\" \"$t/key.pub\""),
        );
        let before = if answer.has("public") {
            "old key"
        } else {
            "absent"
        };
        work.add(
            answer.step("accounts", Self::LABEL, script(&text)),
            [transition(path, before, "new key")],
        );
        Ok(())
    }
}
