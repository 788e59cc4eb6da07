use pvbook_converge::{Error, Module, Observer, Plan, Report, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;

use super::openpgp;
use crate::arguments::{Presence, refuse_arguments};
use crate::host::admin::{PlannedSteps, check_line, download};
use crate::host::files::{Access, File, Mode, Probe, WriteOptions};

pub(super) static SPEC: Spec = Spec::host::<Repository>("deb822_repository")
    .example(
        "- deb822_repository:\n    name: example\n    uris: https://packages.example.com/debian\n    \
         suites: stable\n    components: main\n    signed_by: https://packages.example.com/key.asc\n",
    )
    .returns(&[
        ("dest", "The `.sources` file."),
        ("repo", "Its content."),
        ("key_filename", "The key's file, if it has one."),
    ]);

/// Lists the files of sources that name the key `$f`. A key stays while another repository needs it.
const USERS: &str = r#"pv_field users
grep -lsF -- "$f" /etc/apt/sources.list /etc/apt/sources.list.d/*.list /etc/apt/sources.list.d/*.sources"#;

/// Writes or removes a `.sources` file of apt. It does not update the package lists.
#[derive(Deserialize, JsonSchema)]
struct Repository {
    /// The repository's name, which also names the file.
    name: String,
    /// Whether it should be there.
    #[serde(default)]
    state: Presence,
    /// `deb` (the default), `deb-src` or both.
    types: Option<Vec<String>>,
    /// Its addresses.
    uris: Option<Vec<String>>,
    /// Its suites, or a path that ends in `/`.
    suites: Option<Vec<String>>,
    /// Its components.
    components: Option<Vec<String>>,
    /// Its key: a URL to fetch into `/etc/apt/keyrings`, a path, a fingerprint, or the armoured key.
    signed_by: Option<String>,
    /// The architectures to fetch.
    architectures: Option<Vec<String>>,
    /// The translations to fetch.
    languages: Option<Vec<String>>,
    /// The kinds of index to fetch.
    targets: Option<Vec<String>>,
    /// Whether apt uses it.
    enabled: Option<bool>,
    /// Trust it, or never trust it, whatever its signature.
    trusted: Option<bool>,
    /// Allow it to be unsigned.
    allow_insecure: Option<bool>,
    /// Allow a weak signature.
    allow_weak: Option<bool>,
    /// Allow it to stop being signed.
    allow_downgrade_to_insecure: Option<bool>,
    /// Fetch indexes by their hash.
    by_hash: Option<bool>,
    /// Fetch indexes as differences.
    pdiffs: Option<bool>,
    /// Check its dates against the clock.
    check_date: Option<bool>,
    /// Check that its index has not expired.
    check_valid_until: Option<bool>,
    /// How many seconds in the future its date may be.
    date_max_future: Option<u64>,
    /// Where its InRelease file is.
    inrelease_path: Option<String>,
    /// The file's permissions. The default is `0644`.
    mode: Option<Mode>,
}

impl Repository {
    fn slug(&self) -> String {
        let name = self.name.to_lowercase();
        let mut letters: Vec<_> = name
            .chars()
            .map(|c| if c.is_whitespace() { '_' } else { c })
            .collect();
        letters.dedup_by(|one, other| *one == '_' && *other == '_');
        let dashed = letters.into_iter().map(|c| if c == '_' { '-' } else { c });
        dashed
            .filter(|c| c.is_ascii_alphanumeric() || *c == '-')
            .collect()
    }

    fn key_url(&self) -> Option<&str> {
        self.signed_by
            .as_deref()
            .map(str::trim)
            .filter(|key| key.contains("://") && !key.contains('\n'))
    }

    /// In Ansible's order, so that a file of its making is left unchanged.
    fn fields(&self, signed_by: Option<String>) -> impl Iterator<Item = (&'static str, String)> {
        let flag = |flag: Option<bool>| flag.map(|on| if on { "yes" } else { "no" }.to_owned());
        let list = |list: &Option<Vec<String>>| list.as_ref().map(|list| list.join(" "));
        [
            (
                "Allow-Downgrade-To-Insecure",
                flag(self.allow_downgrade_to_insecure),
            ),
            ("Allow-Insecure", flag(self.allow_insecure)),
            ("Allow-Weak", flag(self.allow_weak)),
            ("Architectures", list(&self.architectures)),
            ("By-Hash", flag(self.by_hash)),
            ("Check-Date", flag(self.check_date)),
            ("Check-Valid-Until", flag(self.check_valid_until)),
            ("Components", list(&self.components)),
            (
                "Date-Max-Future",
                self.date_max_future.map(|seconds| seconds.to_string()),
            ),
            ("Enabled", flag(self.enabled)),
            ("Inrelease-Path", self.inrelease_path.clone()),
            ("Languages", list(&self.languages)),
            ("X-Repolib-Name", Some(self.name.clone())),
            ("Pdiffs", flag(self.pdiffs)),
            ("Signed-By", signed_by),
            ("Suites", list(&self.suites)),
            ("Targets", list(&self.targets)),
            ("Trusted", flag(self.trusted)),
            ("Types", list(&self.types).or(Some("deb".into()))),
            ("URIs", list(&self.uris)),
        ]
        .into_iter()
        .filter_map(|(name, value)| Some((name, value?)))
    }

    fn content(&self, key_file: Option<&str>) -> String {
        let signed_by = key_file
            .or(self.signed_by.as_deref())
            .map(str::trim)
            .map(|key| {
                let indent = |line: &str| {
                    format!(
                        "\n    {}",
                        if line.trim().is_empty() {
                            "."
                        } else {
                            line.trim()
                        }
                    )
                };
                if key.contains('\n') {
                    key.lines().map(indent).collect()
                } else {
                    key.to_owned()
                }
            });
        let line = |(name, value): (&str, String)| {
            format!(
                "{name}:{}{value}\n",
                if value.is_empty() || value.starts_with('\n') {
                    ""
                } else {
                    " "
                }
            )
        };
        self.fields(signed_by).map(line).collect()
    }

    fn access(&self) -> Access {
        Access {
            mode: self.mode.clone().or(Some(Mode::Bits(0o644))),
            ..Access::default()
        }
    }
}

impl Module for Repository {
    /// The sources file and the two names that a fetched key can have, and the key.
    type Observed = (Vec<File>, Option<Vec<u8>>);

    fn check(&self) -> Result<()> {
        for (name, value) in self.fields(None) {
            check_line(name, &value)?;
        }
        self.access().check()?;
        let lacks = |list: &Option<Vec<String>>| {
            self.state.wanted() && list.as_ref().is_none_or(Vec::is_empty)
        };
        let flat = self
            .suites
            .iter()
            .flatten()
            .all(|suite| suite.ends_with('/'));
        // apt refuses to do anything at all while one such file is malformed.
        refuse_arguments([
            (
                self.slug().is_empty(),
                "name",
                "`name` needs a letter or a digit",
            ),
            (
                lacks(&self.uris) || lacks(&self.suites),
                "uris",
                "a repository needs `uris` and `suites`",
            ),
            (
                lacks(&self.components) && !flat,
                "components",
                "`components` is needed unless the suite ends in `/`",
            ),
            (
                self.types
                    .iter()
                    .flatten()
                    .any(|kind| kind != "deb" && kind != "deb-src"),
                "types",
                "`types` are deb and deb-src",
            ),
        ])
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let slug = self.slug();
        let probes = [
            ("sources.list.d", "sources"),
            ("keyrings", "asc"),
            ("keyrings", "gpg"),
        ]
        .map(|(folder, suffix)| {
            let probe = Probe::exact(&format!("/etc/apt/{folder}/{slug}.{suffix}"))
                .follow(true)
                .content();
            if self.state.wanted() || folder != "keyrings" {
                probe
            } else {
                probe.also(USERS)
            }
        });
        let key = match self.key_url() {
            Some(url) if self.state.wanted() => Some(download(observer, url, true).await?),
            _ => None,
        };
        Ok((Probe::all(observer, &probes).await?, key))
    }

    fn plan(&self, (files, key): Self::Observed) -> Result<Plan> {
        let [sources, armoured, binary] = &files[..] else {
            return Err(Error::failed("cannot look at /etc/apt"));
        };
        let path = self.signed_by.as_deref().filter(|key| key.starts_with('/'));
        let mut work = PlannedSteps::default();
        let mut key_file = path;
        let mut content = None;
        if let Some(key) = &key {
            openpgp::keys(key)
                .map_err(|error| error.context("cannot use what `signed_by` leads to"))?;
            // apt cannot read an armoured key that has a byte-order mark.
            let (file, key) = if openpgp::is_armoured(key) {
                (
                    armoured,
                    key.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(key),
                )
            } else {
                (binary, key.as_slice())
            };
            let access = Access {
                mode: Some(Mode::Bits(0o644)),
                ..Access::default()
            };
            work.edit(file.edit(
                key,
                WriteOptions {
                    parents: true,
                    ..WriteOptions::new(&access)
                },
            )?);
            key_file = Some(file.path.as_str());
        }
        if self.state.wanted() {
            let lines: Vec<_> = content
                .insert(self.content(key_file))
                .lines()
                .map(str::to_owned)
                .collect();
            work.edit(sources.edit_lines(&lines, WriteOptions::new(&self.access()))?);
        } else {
            for file in &files {
                let users = file.fields.text("users").unwrap_or_default();
                if users.lines().all(|user| user == sources.path) {
                    work.edit(file.remove());
                }
            }
            key_file = Some(if armoured.exists() {
                &armoured.path
            } else {
                &binary.path
            });
        }
        let mut report = Report::new()
            .with("dest", sources.path.as_str())
            .with("repo", content)
            .with("key_filename", key_file);
        if self.state.wanted() {
            report = report.warn_all(sources.format_warning());
        }
        Ok(work.plan(report))
    }
}
