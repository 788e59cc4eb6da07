//! The SSH key that `user` can generate.

use pvbook_converge::{Error, Report, Result};
use pvbook_remote::quote;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::host::admin::{Answer, PlannedSteps, check_line, option, script, transition};
use crate::host::system::account::Account;

#[derive(Deserialize, JsonSchema)]
pub(super) struct UserKey {
    /// Give the user an SSH key, unless there is one.
    #[serde(default)]
    generate_ssh_key: bool,
    /// The kind of key. The default is `rsa`.
    ssh_key_type: Option<String>,
    /// The key's size.
    ssh_key_bits: Option<u32>,
    /// The key's path, from the home directory. The default is `.ssh/id_TYPE`.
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
        let base = if file.starts_with('/') { "" } else { "\"$h\"/" };
        format!(
            "k={base}{}; pv_field key_file \"$k\"\n\
             if [ -e \"$k\" ] || [ -e \"$k.pub\" ]; then\n\
             pv_field fingerprint; ssh-keygen -l -f \"$k\"; pv_field public; cat \"$k.pub\"\nfi\n",
            quote(file.trim_start_matches("~/"))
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
        // ssh-keygen prints `BITS FINGERPRINT COMMENT (TYPE)`.
        let fingerprint = answer.get("fingerprint");
        let (bits, rest) = fingerprint.split_once(' ')?;
        let (comment, kind) = rest
            .split_once(' ')?
            .1
            .strip_suffix(')')?
            .rsplit_once(" (")?;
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
        // With no terminal, ssh-keygen reads the passphrase from its input, where `ps` cannot see it.
        let keygen = match self
            .ssh_key_passphrase
            .as_deref()
            .filter(|phrase| !phrase.is_empty())
        {
            Some(phrase) => {
                check_line("ssh_key_passphrase", phrase)?;
                format!(
                    "p={}; printf '%s\\n' \"$p\" \"$p\" | SSH_ASKPASS_REQUIRE=never setsid ssh-keygen",
                    quote(phrase)
                )
            }
            None => "ssh-keygen -N ''".to_owned(),
        };
        // Made in a private directory, and brought to the home's file system before it takes the old key's
        // name, so that the old key survives a failure.
        let text = format!(
            "pv_need ssh-keygen; k={} o={}:{}; d=${{k%/*}}/\n\
             [ -d \"$d\" ] || {{ mkdir -m 700 \"$d\" && chown -h $o \"${{k%/*}}\"; }} || exit\n\
             t=$(mktemp -d) || exit; trap 'rm -rf \"$t\" \"$k.pvbook\" \"$k.pub.pvbook\"' EXIT\n\
             trap 'exit 1' HUP INT TERM PIPE\n\
             {keygen} -q -t {}{} -C {comment} -f \"$t/key\" && chown $o \"$t/key\" \"$t/key.pub\" &&\n\
             mv -fT \"$t/key\" \"$k.pvbook\" && mv -fT \"$t/key.pub\" \"$k.pub.pvbook\" &&\n\
             mv -fT \"$k.pvbook\" \"$k\" && mv -fT \"$k.pub.pvbook\" \"$k.pub\" || exit\n\
             ! pv_has restorecon || restorecon -R \"$d\" || :",
            quote(&path),
            account.uid,
            account.gid,
            quote(self.kind()),
            option("-b", self.ssh_key_bits.filter(|bits| *bits > 0)),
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
