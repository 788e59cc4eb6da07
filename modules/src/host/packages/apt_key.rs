use pvbook_converge::{Error, Json, Module, Observer, Plan, Report, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;

use super::openpgp::{self, Key};
use crate::arguments::{Presence, refuse_arguments, unless_empty, yes};
use crate::host::admin::{PlannedSteps, download, query};
use crate::host::files::{Access, File, Mode, Probe, WriteOptions};

pub(super) static SPEC: Spec = Spec::host::<AptKey>("apt_key")
    .example("- apt_key:\n    url: https://packages.example.com/key.asc\n    keyring: /etc/apt/keyrings/example.gpg\n")
    .returns(&[
        ("id", "The key's id, as given or as found."),
        ("fp", "Its last 16 digits."),
        ("short_id", "Its last 8 digits."),
        ("before", "The ids that were trusted."),
        ("after", "The ids that are trusted now, if that changed."),
    ]);

/// Adds or removes a key that apt trusts. It needs neither apt-key nor gpg on the target.
#[derive(Deserialize, JsonSchema)]
struct AptKey {
    /// The key's fingerprint, or its last 16 or 8 digits. Only that key is taken from the source.
    #[serde(default, deserialize_with = "unless_empty")]
    id: Option<String>,
    /// Where the target fetches the key from.
    url: Option<String>,
    /// The key itself, armoured.
    data: Option<String>,
    /// A file on the target that holds the key.
    file: Option<String>,
    /// A key server to fetch `id` from.
    keyserver: Option<String>,
    /// The keyring. By default all that apt trusts are searched, and a new key gets a file of its own in
    /// `/etc/apt/trusted.gpg.d`.
    keyring: Option<String>,
    /// Whether the key should be there.
    #[serde(default)]
    state: Presence,
    /// Check the server's certificate.
    #[serde(default = "yes")]
    validate_certs: bool,
}

struct Observed {
    rings: Vec<(File, Vec<Key>)>,
    /// The keys that the source offers, unless `id` alone settles the matter.
    offered: Vec<Key>,
    destination: Option<File>,
}

fn ending(id: &str, digits: usize) -> &str {
    id.get(id.len().saturating_sub(digits)..).unwrap_or(id)
}

fn ids<'a>(keys: impl Iterator<Item = &'a Key>) -> Json {
    keys.flat_map(|key| &key.fingerprints)
        .map(|fingerprint| ending(fingerprint, 16))
        .collect()
}

fn write(file: &File, keys: &[&Key], work: &mut PlannedSteps) -> Result<()> {
    let bytes: Vec<_> = keys
        .iter()
        .flat_map(|key| key.bytes.iter().copied())
        .collect();
    // apt goes by the name to tell the two formats apart.
    let bytes = if file.path.ends_with(".asc") {
        openpgp::armour(&bytes)
    } else {
        bytes
    };
    let access = Access {
        mode: (!file.exists()).then_some(Mode::Bits(0o644)),
        ..Access::default()
    };
    let how = WriteOptions {
        parents: true,
        ..WriteOptions::new(&access)
    };
    work.edit(if keys.is_empty() {
        file.remove()
    } else {
        file.edit(&bytes, how)?
    });
    Ok(())
}

impl AptKey {
    fn id(&self) -> Option<String> {
        self.id
            .as_ref()
            .map(|id| id.trim_start_matches("0x").replace(' ', "").to_uppercase())
    }

    fn address(&self) -> Option<String> {
        let Some(server) = &self.keyserver else {
            return self.url.clone();
        };
        let (scheme, host) = server
            .trim_end_matches('/')
            .split_once("://")
            .unwrap_or(("hkp", server));
        let base = match scheme {
            "hkp" if host.contains(':') => format!("http://{host}"),
            "hkp" => format!("http://{host}:11371"),
            "hkps" => format!("https://{host}"),
            _ => format!("{scheme}://{host}"),
        };
        Some(format!(
            "{base}/pks/lookup?op=get&options=mr&search=0x{}",
            self.id()?
        ))
    }

    async fn source(&self, observer: &Observer) -> Result<Vec<Key>> {
        let bytes = match (self.address(), &self.file, &self.data) {
            (Some(url), ..) => download(observer, &url, self.validate_certs).await?,
            (_, Some(path), _) => File::read(observer, path).await?.editable(false)?.to_vec(),
            (_, _, Some(data)) => data.clone().into_bytes(),
            _ => {
                return Err(Error::failed(
                    "the key is not there: give `url`, `data`, `file` or `keyserver`",
                ));
            }
        };
        let mut keys =
            openpgp::keys(&bytes).map_err(|error| error.context("cannot read the key"))?;
        let found = ids(keys.iter());
        keys.retain(|key| self.id().is_none_or(|id| key.answers_to(&id)));
        if keys.is_empty() {
            return Err(Error::failed(format!(
                "the source does not have the key that is wanted; it has {found}"
            )));
        }
        Ok(keys)
    }
}

impl Module for AptKey {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        let sources = [&self.url, &self.data, &self.file, &self.keyserver]
            .into_iter()
            .flatten()
            .count();
        let malformed = |id: String| {
            id.len() < 8 || id.len() > 40 || !id.chars().all(|c| c.is_ascii_hexdigit())
        };
        refuse_arguments([
            (
                sources > 1,
                "url",
                "give only one of `url`, `data`, `file` and `keyserver`",
            ),
            (
                self.id.is_none() && (sources == 0 || self.keyserver.is_some()),
                "id",
                "`id` is needed without `url`, `data` or `file`",
            ),
            (
                self.id().is_some_and(malformed),
                "id",
                "`id` must be 8 to 40 hexadecimal digits",
            ),
        ])
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        let probes: Vec<_> = match &self.keyring {
            Some(path) => vec![Probe::new(path).follow(true).content()],
            None => {
                let text = "for f in /etc/apt/trusted.gpg /etc/apt/trusted.gpg.d/*.gpg /etc/apt/trusted.gpg.d/*.asc; do\n\
                            [ ! -f \"$f\" ] || pv_field ring \"$f\"; done";
                let probe = |path| {
                    Probe::exact(&String::from_utf8_lossy(path))
                        .follow(true)
                        .content()
                };
                query(observer, text)
                    .await?
                    .fields
                    .all("ring")
                    .map(probe)
                    .collect()
            }
        };
        let mut rings = Vec::new();
        for file in Probe::all(observer, &probes).await? {
            match openpgp::keys(file.editable(true)?) {
                Ok(keys) => rings.push((file, keys)),
                Err(error) if self.keyring.is_some() => {
                    return Err(error.context(format!("cannot read {}", file.path)));
                }
                // apt passes over such a file too.
                Err(_) => {}
            }
        }
        let trusted = |id: &str| {
            rings
                .iter()
                .flat_map(|(_, keys)| keys)
                .any(|key| key.answers_to(id))
        };
        let settled = self
            .id()
            .is_some_and(|id| !self.state.wanted() || trusted(&id));
        let offered = if settled {
            Vec::new()
        } else {
            self.source(observer).await?
        };
        let new = offered
            .iter()
            .filter_map(|key| key.fingerprints.first())
            .find(|id| !trusted(id));
        let mut destination = None;
        if let Some(id) = new
            && self.keyring.is_none()
            && self.state.wanted()
        {
            let path = format!("/etc/apt/trusted.gpg.d/{}.gpg", ending(id, 16));
            destination = Some(File::read(observer, &path).await?);
        }
        Ok(Observed {
            rings,
            offered,
            destination,
        })
    }

    fn plan(
        &self,
        Observed {
            rings,
            offered,
            destination,
        }: Observed,
    ) -> Result<Plan> {
        let trusted = || rings.iter().flat_map(|(_, keys)| keys);
        let primary = |key: &Key| key.fingerprints.first().cloned().unwrap_or_default();
        let wanted: Vec<_> = match self.id() {
            Some(id) => vec![id],
            None => offered.iter().map(primary).collect(),
        };
        let stays = |key: &&Key| self.state.wanted() || !wanted.iter().any(|id| key.answers_to(id));
        let is_new =
            |key: &&Key| self.state.wanted() && !trusted().any(|old| old.answers_to(&primary(key)));
        let new: Vec<_> = offered.iter().filter(is_new).collect();
        let mut work = PlannedSteps::default();
        for (file, keys) in &rings {
            let mut after: Vec<_> = keys.iter().filter(stays).collect();
            if self.keyring.is_some() {
                after.extend(&new);
            }
            if after.len() != keys.len() {
                write(file, &after, &mut work)?;
            }
        }
        if let Some(file) = &destination {
            let old = rings
                .iter()
                .filter(|(ring, _)| ring.path == file.path)
                .flat_map(|(_, keys)| keys);
            write(
                file,
                &old.chain(new.iter().copied()).collect::<Vec<_>>(),
                &mut work,
            )?;
        }
        let id = match wanted.first() {
            Some(id) if self.id.is_some() => id,
            Some(fingerprint) => ending(fingerprint, 16),
            None => "",
        };
        let mut report = Report::new()
            .with("id", self.id.as_deref().unwrap_or(id))
            .with("key_id", self.id.as_deref().unwrap_or(id))
            .with("fp", ending(id, 16))
            .with("short_id", ending(id, 8))
            .with("before", ids(trusted()));
        if !work.is_empty() {
            report = report.with("after", ids(trusted().filter(stays).chain(new)));
        }
        Ok(work.plan(report))
    }
}
