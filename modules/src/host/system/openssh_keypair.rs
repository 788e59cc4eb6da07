use pvbook_converge::{Diff, Error, Impact, Module, Observer, Plan, Report, Result, Spec};
use pvbook_remote::quote;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::keygen::{Summary, generate, keygen};
use crate::arguments::{Presence, refuse_arguments, unless_empty, word_of};
use crate::host::admin::{Answer, PlannedSteps, check_line, script};
use crate::host::files::{Access, File, Probe, REFUSED, WriteOptions};

pub(super) static SPEC: Spec = Spec::host::<Keypair>("openssh_keypair")
    .collections(&["community.crypto", "ansible.builtin"])
    .refuses(REFUSED)
    .example("- openssh_keypair:\n    path: /etc/ssh/ssh_host_ed25519_key\n    type: ed25519\n")
    .returns(&[
        ("public_key", "The public key, without its comment."),
        ("fingerprint", "Its fingerprint."),
        ("comment", "Its comment."),
        ("filename", "The private key's path."),
        ("type", "As given."),
        ("size", "The size in bits."),
    ]);

const GENERATE: &str = "generate an SSH key";

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum KeyType {
    #[default]
    Rsa,
    Dsa,
    Ecdsa,
    Ed25519,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Regenerate {
    Never,
    Fail,
    #[default]
    PartialIdempotence,
    FullIdempotence,
    Always,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Backend {
    #[default]
    Auto,
    Opensshbin,
    Cryptography,
}

/// Makes or removes an SSH key and its `.pub` file, with the target's ssh-keygen.
#[derive(Deserialize, JsonSchema)]
struct Keypair {
    /// The private key's file.
    path: String,
    /// Whether the key should be there.
    #[serde(default)]
    state: Presence,
    /// The key's type.
    #[serde(default, rename = "type")]
    kind: KeyType,
    /// The size in bits. By default 4096 for RSA and 256 for ECDSA.
    size: Option<u32>,
    /// The key's comment.
    comment: Option<String>,
    /// The private key's passphrase.
    #[schemars(extend("writeOnly" = true))]
    #[serde(default, deserialize_with = "unless_empty")]
    passphrase: Option<String>,
    /// When a key that is there is replaced. `partial_idempotence` does so if its type or size differs, where `fail`
    /// fails. `full_idempotence` also does if it cannot be read.
    #[serde(default)]
    regenerate: Regenerate,
    /// The same as `regenerate: always`.
    #[serde(default)]
    force: bool,
    /// Only `auto` is supported.
    private_key_format: Option<String>,
    /// `cryptography` is not supported.
    #[serde(default)]
    backend: Backend,
    #[serde(flatten)]
    access: Access,
}

struct Observed {
    private: File,
    public: File,
    answer: Answer,
    /// By this task.
    is_generated: bool,
}

/// A public key's type and data, and its comment.
fn split_public_key(line: &str) -> (String, &str) {
    let mut parts = line.trim().splitn(3, ' ');
    let key: Vec<_> = parts.by_ref().take(2).collect();
    (key.join(" "), parts.next().unwrap_or_default())
}

impl Keypair {
    fn bits(&self) -> u32 {
        match self.kind {
            KeyType::Rsa => self.size.unwrap_or(4096),
            KeyType::Dsa => self.size.unwrap_or(1024),
            KeyType::Ecdsa => self.size.unwrap_or(256),
            KeyType::Ed25519 => 256,
        }
    }

    /// Whether the private key, which is there, is to be replaced.
    fn replaces(
        &self,
        Observed {
            private, answer, ..
        }: &Observed,
    ) -> Result<bool> {
        if self.force || self.regenerate == Regenerate::Always {
            return Ok(true);
        }
        // Neither says that the key is bad, so no `regenerate` but `always` gives it up.
        for (field, problem) in [
            ("barred", "is open to others, or cannot be opened"),
            ("unprotected", "has no passphrase"),
        ] {
            if answer.has(field) {
                return Err(Error::failed(format!("{} {problem}", private.path)));
            }
        }
        let summary = answer.get("summary");
        let Some(summary) = Summary::parse(&summary) else {
            if self.regenerate == Regenerate::FullIdempotence {
                return Ok(true);
            }
            let problem = format!(
                "cannot read {}: it is damaged, or has another passphrase",
                private.path
            );
            return Err(Error::failed(problem).help("`regenerate: full_idempotence` replaces it"));
        };
        let fits = summary.bits == self.bits().to_string()
            && summary.kind.eq_ignore_ascii_case(&word_of(&self.kind));
        if !fits && self.regenerate == Regenerate::Fail {
            let problem = format!("{} has another type or size", private.path);
            return Err(Error::failed(problem).at("regenerate"));
        }
        Ok(!fits && self.regenerate != Regenerate::Never)
    }

    fn add_generation(
        &self,
        Observed {
            private,
            public,
            answer,
            ..
        }: &Observed,
        work: &mut PlannedSteps,
    ) {
        let comment = quote(self.comment.as_deref().unwrap_or_default());
        let arguments = format!(
            " -t {} -b {} -C {comment}",
            word_of(&self.kind),
            self.bits()
        );
        // The new files keep the owners and modes of the old ones.
        let mut inherit = vec![":".to_owned()];
        for (old, new) in [(private, "\"$t/key\""), (public, "\"$t/key.pub\"")] {
            if let Some(entry) = &old.entry {
                inherit.push(format!(
                    "chown {}:{} {new} && chmod {:o} {new}",
                    entry.uid,
                    entry.gid,
                    entry.mode()
                ));
            }
        }
        let generation = generate(
            self.passphrase.as_deref(),
            &arguments,
            &inherit.join(" && "),
        );
        let command = script(&format!("k={}\n{generation}", private.word()));
        let before = private.exists().then(|| "the old key".to_owned());
        let impact = if private.exists() {
            Impact::Destroys
        } else {
            Impact::Live
        };
        let diff = Diff::value(&private.path, before, Some("a new key".into()));
        work.add(
            answer.step(&private.path, GENERATE, command),
            [diff.impact(impact)],
        );
    }

    /// Gives the public file the private key's other half, and both of them the task's comment and access.
    fn add_repairs(
        &self,
        Observed {
            private,
            public,
            answer,
            ..
        }: &Observed,
        work: &mut PlannedSteps,
    ) -> Result<()> {
        let derived = answer.get("derived");
        let stored = public.lines()?.into_iter().next().unwrap_or_default();
        let ((key, _), (stored_key, stored_comment)) =
            (split_public_key(&derived), split_public_key(&stored));
        match &self.comment {
            // This writes both files.
            Some(comment)
                if !comment.is_empty() && (key != stored_key || comment != stored_comment) =>
            {
                let keygen = keygen("-P", self.passphrase.as_deref());
                let command = format!("{keygen} -q -c -C {} -f {}", quote(comment), private.word());
                let diff = Diff::value(
                    "comment",
                    Some(stored_comment.into()),
                    Some(comment.clone()),
                );
                work.add(
                    answer.step(&private.path, "set the key's comment", script(&command)),
                    [diff],
                );
            }
            _ if key != stored_key => {
                work.edit(public.edit(
                    format!("{key}\n").as_bytes(),
                    WriteOptions::new(&self.access),
                )?);
            }
            _ => work.edit(public.adjust(&self.access)?),
        }
        work.edit(private.adjust(&self.access)?);
        Ok(())
    }

    fn report(
        &self,
        Observed {
            private,
            public,
            answer,
            ..
        }: &Observed,
    ) -> Result<Report> {
        let stored = public.lines()?.into_iter().next().unwrap_or_default();
        let (key, comment) = split_public_key(&stored);
        let summary = answer.get("summary");
        Ok(Report::new()
            .with("size", self.bits())
            .with("type", word_of(&self.kind))
            .with("filename", private.path.as_str())
            .with(
                "fingerprint",
                Summary::parse(&summary).map_or("", |summary| summary.fingerprint),
            )
            .with("public_key", key)
            .with("comment", comment))
    }
}

impl Module for Keypair {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        if self.backend == Backend::Cryptography
            || self
                .private_key_format
                .as_ref()
                .is_some_and(|format| format != "auto")
        {
            return Err(
                Error::unsupported("only ssh-keygen and its own format are supported")
                    .at("backend"),
            );
        }
        check_line("comment", self.comment.as_deref().unwrap_or_default())?;
        check_line("passphrase", self.passphrase.as_deref().unwrap_or_default())?;
        self.access.check()?;
        let has_size = match self.kind {
            KeyType::Rsa => self.bits() >= 1024,
            KeyType::Dsa => self.bits() == 1024,
            KeyType::Ecdsa | KeyType::Ed25519 => [256, 384, 521].contains(&self.bits()),
        };
        refuse_arguments([(
            !has_size,
            "size",
            "RSA has 1024 bits or more, DSA 1024, and ECDSA 256, 384 or 521",
        )])
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        // Of a private key's file, `ssh-keygen -l` would describe the `.pub` beside it, which may be another key's.
        let mut text = format!(
            "command -v ssh-keygen >/dev/null || pv_field no_keygen\n\
             if [ -f \"$f\" ] && d=$({} -y -f \"$f\" 2>/dev/null); then\n\
             pv_field derived \"$d\"; pv_field summary; printf '%s\\n' \"$d\" | ssh-keygen -l -f -\n\
             elif [ ! -r \"$f\" ] || ssh-keygen -P '' -y -f \"$f\" 2>&1 | grep -q 'bad permissions'; then pv_field barred; fi\n",
            keygen("-P", self.passphrase.as_deref())
        );
        if self.passphrase.is_some() {
            // ssh-keygen does not ask for the passphrase of a key that has none.
            text += "! ssh-keygen -P '' -y -f \"$f\" >/dev/null 2>&1 || pv_field unprotected\n";
        }
        let probes = [
            Probe::new(&self.path).follow(true).also(&text),
            Probe::new(&format!("{}.pub", self.path))
                .follow(true)
                .content(),
        ];
        let files = <[File; 2]>::try_from(Probe::all(observer, &probes).await?);
        let [mut private, public] =
            files.map_err(|_| Error::failed("the target's answer is incomplete"))?;
        Ok(Observed {
            answer: Answer::new(observer, std::mem::take(&mut private.fields)),
            private,
            public,
            is_generated: observer.done(GENERATE).is_some(),
        })
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        let Observed {
            private,
            public,
            answer,
            ..
        } = &observed;
        if private.is_directory() {
            return Err(Error::failed(format!("{} is a directory", private.path)).at("path"));
        }
        let mut work = PlannedSteps::default();
        if !self.state.wanted() {
            work.edit(private.remove());
            work.edit(public.remove());
            return Ok(work.plan(self.report(&observed)?));
        }
        if answer.has("no_keygen") {
            return Err(answer.missing("the target has no `ssh-keygen`"));
        }
        if !private.parent_exists {
            return Err(answer
                .missing(format!("the folder of {} does not exist", private.path))
                .at("path"));
        }
        if !private.exists() || (!observed.is_generated && self.replaces(&observed)?) {
            self.add_generation(&observed, &mut work);
        } else if answer.has("derived") {
            self.add_repairs(&observed, &mut work)?;
        }
        Ok(work.plan_and_observe_again(self.report(&observed)?))
    }
}
