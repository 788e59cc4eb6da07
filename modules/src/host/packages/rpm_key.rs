use pvbook_converge::{AtArgument, Error, Module, Observer, Plan, Report, Result, Spec};
use pvbook_remote::quote;
use schemars::JsonSchema;
use serde::Deserialize;

use super::openpgp::{self, Key};
use crate::arguments::{Presence, yes};
use crate::host::admin::{Answer, PlannedSteps, check_name, download, query, script, transition};

pub(super) static SPEC: Spec = Spec::host::<RpmKey>("rpm_key").example(
    "- rpm_key:\n    key: https://packages.example.com/RPM-GPG-KEY\n    fingerprint: EBC6 E12C 62B1 C734 026B 2122 A20E 5214 6B8D 79E6\n",
);

/// Imports a signing key into rpm's database, or removes it. The target needs no gpg.
#[derive(Deserialize, JsonSchema)]
struct RpmKey {
    /// A URL or a file on the target. A key that is only looked for or removed may be given by its id.
    key: String,
    /// Fingerprints that the key must have, or it is not imported.
    #[serde(default)]
    fingerprint: Vec<String>,
    /// Whether rpm should have it.
    #[serde(default)]
    state: Presence,
    /// Check the certificate of an HTTPS URL.
    #[serde(default = "yes")]
    validate_certs: bool,
}

impl RpmKey {
    /// In upper case, if `key` is an id or a fingerprint.
    fn given_id(&self) -> Option<String> {
        let id = self.key.trim().to_uppercase();
        let id = id.strip_prefix("0X").unwrap_or(&id);
        let is_id = id.len() >= 8 && id.chars().all(|digit| digit.is_ascii_hexdigit());
        is_id.then(|| id.to_owned())
    }

    fn check_fingerprints(&self, keys: &[Key]) -> Result<()> {
        for given in &self.fingerprint {
            let wanted = given.replace(' ', "").to_uppercase();
            if !keys.iter().any(|key| key.fingerprints.contains(&wanted)) {
                let problem = format!("the key does not have the fingerprint {wanted}");
                return Err(Error::failed(problem).at("fingerprint"));
            }
        }
        Ok(())
    }
}

impl Module for RpmKey {
    type Observed = (Answer, Vec<Key>);

    fn check(&self) -> Result<()> {
        check_name("key", &self.key)
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let is_url = self.key.contains("://");
        let mut text =
            "pv_need rpm; pv_field imported; rpm -q gpg-pubkey --qf '%{version}\\n'\n".to_owned();
        if !is_url && self.given_id().is_none() {
            text += &format!(
                "k={}; [ ! -f \"$k\" ] || {{ pv_field file; cat \"$k\"; }}",
                quote(&self.key)
            );
        }
        let mut answer = query(observer, &text).await?;
        let bytes = match answer.fields.take("file") {
            Some(bytes) => bytes,
            None if is_url => download(observer, &self.key, self.validate_certs).await?,
            None if self.given_id().is_some() => return Ok((answer, Vec::new())),
            None => {
                return Err(answer
                    .missing(format!("there is no file {}", self.key))
                    .at("key"));
            }
        };
        Ok((answer, openpgp::keys(&bytes).at("key")?))
    }

    fn plan(&self, (answer, keys): Self::Observed) -> Result<Plan> {
        let first_fingerprint = keys
            .first()
            .and_then(|key| key.fingerprints.first())
            .cloned();
        let Some(id) = self.given_id().or(first_fingerprint) else {
            return Err(Error::failed("it holds no key").at("key"));
        };
        // A key's version is the end of its fingerprint, or from rpm 6 on all of it.
        let listing = answer.get("imported").to_uppercase();
        let imported = listing.lines().find(|version| {
            version.len() >= 8 && (id.ends_with(version) || version.ends_with(&id))
        });
        let (verb, before, command) = match (self.state, imported) {
            (Presence::Present, Some(_)) | (Presence::Absent, None) => {
                return Ok(Report::new().into());
            }
            (Presence::Absent, Some(version)) => {
                let package = quote(&format!("gpg-pubkey-{}", version.to_lowercase()));
                (
                    "remove",
                    "present",
                    format!("rpm --erase --allmatches {package}"),
                )
            }
            (Presence::Present, None) if keys.is_empty() => {
                return Err(Error::failed("to import a key, give its file or its URL").at("key"));
            }
            (Presence::Present, None) => {
                self.check_fingerprints(&keys)?;
                let armoured: Vec<u8> = keys
                    .iter()
                    .flat_map(|key| openpgp::armour(&key.bytes))
                    .collect();
                let command = format!(
                    "t=$(mktemp) || exit; trap 'rm -f \"$t\"' EXIT; printf %s {} >\"$t\" && rpm --import \"$t\"",
                    quote(&String::from_utf8_lossy(&armoured))
                );
                ("import", "absent", command)
            }
        };
        let mut work = PlannedSteps::default();
        work.add(
            answer.step("rpm", format!("{verb} the key {id}"), script(&command)),
            [transition(format!("key {id}"), before, self.state.name())],
        );
        Ok(work.plan(Report::new()))
    }
}
