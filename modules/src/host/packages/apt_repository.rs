use pvbook_converge::{Error, Json, Module, Observer, Plan, Report, Result, Spec};
use pvbook_remote::{Attributes, Script};
use schemars::JsonSchema;
use serde::Deserialize;

use super::dpkg::{self, Retries, lock_seconds};
use super::openpgp;
use crate::arguments::{Presence, yes};
use crate::host::admin::{Answer, PlannedSteps, check_file_name, check_line, download, query};
use crate::host::files::{Access, File, Mode, Probe, WriteOptions};

pub(super) static SPEC: Spec = Spec::host::<Repository>("apt_repository")
    .example("- apt_repository:\n    repo: deb http://deb.debian.org/debian trixie-backports main\n    filename: backports\n")
    .returns(&[
        ("repo", "As given."),
        ("sources_added", "The files that were made."),
        ("sources_removed", "The files that were deleted."),
    ]);

/// Adds or removes a line of apt's `.list` files.
#[derive(Deserialize, JsonSchema)]
struct Repository {
    /// The line, or `ppa:OWNER/NAME`.
    repo: String,
    /// Whether it should be there.
    #[serde(default)]
    state: Presence,
    /// The file for a new line, without `.list`. The default is made from the address.
    filename: Option<String>,
    /// The permissions of the file that `filename` names. For a new one the default is `0644`.
    mode: Option<Mode>,
    /// Update the package lists after a change. If that fails, a new line is taken back.
    #[serde(default = "yes")]
    #[schemars(extend("x-aliases" = ["update-cache"]))]
    update_cache: bool,
    #[serde(flatten)]
    retries: Retries,
    /// The release to use a PPA for, in place of the target's.
    codename: Option<String>,
    /// Check Launchpad's certificate when fetching a PPA's key.
    #[serde(default = "yes")]
    validate_certs: bool,
    /// Either value is met: nothing has to be installed first.
    #[serde(rename = "install_python_apt")]
    _install_python_apt: Option<bool>,
}

struct Observed {
    answer: Answer,
    source: String,
    /// Where a new line goes.
    own: String,
    files: Vec<File>,
    /// Where a new PPA's key goes, and the key.
    key: Option<(File, Vec<u8>)>,
}

/// Whether a line is enabled, and its source with single spaces.
fn parse(line: &str) -> Option<(bool, String)> {
    let rest = line.trim().strip_prefix('#');
    let words: Vec<_> = rest
        .unwrap_or(line)
        .split('#')
        .next()?
        .split_whitespace()
        .collect();
    match words[..] {
        ["deb" | "deb-src", _, _, ..] => Some((rest.is_none(), words.join(" "))),
        _ => None,
    }
}

fn has(lines: &[String], enabled: bool, source: &str) -> Option<usize> {
    lines
        .iter()
        .position(|line| parse(line).is_some_and(|found| found.0 == enabled && found.1 == source))
}

fn slug(text: &str) -> String {
    text.split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join("_")
}

/// The address in a source, without its scheme and credentials. Of a scheme such as `tor+https`, `tor+` stays.
fn place(source: &str) -> String {
    let after_options = if source.contains(" [") {
        source.split_once("] ")
    } else {
        None
    };
    let rest = after_options.or(source.split_once(' '));
    let address = rest
        .and_then(|(_, rest)| rest.split(' ').next())
        .unwrap_or(source);
    if let Some((_, rest)) = address.split_once('@') {
        return rest.to_owned();
    }
    match address.split_once("://") {
        Some((scheme, rest)) => {
            format!("{}{rest}", scheme.trim_end_matches(char::is_alphanumeric))
        }
        None => address.to_owned(),
    }
}

impl Repository {
    fn ppa(&self) -> Option<(&str, &str)> {
        self.repo
            .strip_prefix("ppa:")
            .map(|rest| rest.split_once('/').unwrap_or((rest, "ppa")))
    }

    /// Updates the lists, and puts `file` back as it was if apt cannot use the new line.
    fn update(&self, file: Option<&File>) -> Script {
        let undo = file.map(|file| match file.content {
            Some(_) => format!(
                "(\n{}\n)",
                Script::copy_file("-", &file.real, &Attributes::default()).text()
            ),
            None => format!("rm -f {}", file.word()),
        });
        let undo =
            undo.map(|undo| format!("{undo}\necho 'the repository was taken out again' >&2\n"));
        let text = format!(
            "{}pv_update && exit\n{}exit 1",
            self.retries.function(),
            undo.unwrap_or_default()
        );
        dpkg::waiting_for_lock(lock_seconds(), &text).stdin(
            file.and_then(|file| file.content.clone())
                .unwrap_or_default(),
        )
    }
}

impl Module for Repository {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        check_line("repo", self.repo.trim())?;
        if let Some(name) = &self.filename {
            check_file_name("filename", name)?;
        }
        let plain = |part: &str| {
            !part.is_empty()
                && part
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "+-._".contains(c))
        };
        let valid = match self.ppa() {
            Some((owner, name)) => {
                plain(owner) && plain(name) && self.codename.as_deref().is_none_or(plain)
            }
            None => parse(&self.repo).is_some_and(|(enabled, _)| enabled),
        };
        if !valid {
            return Err(Error::invalid(
                "`repo` must be `deb ADDRESS SUITE COMPONENTS` or `ppa:OWNER/NAME`",
            )
            .at("repo"));
        }
        Access {
            mode: self.mode.clone(),
            ..Access::default()
        }
        .check()
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        let text = "pv_need apt-get 'this module is for Debian and its kin'\n\
            for f in /etc/apt/sources.list /etc/apt/sources.list.d/*.list; do [ ! -f \"$f\" ] || pv_field file \"$f\"; done\n\
            . /etc/os-release; pv_field codename \"${UBUNTU_CODENAME-}\"";
        let answer = query(observer, text).await?;
        let (source, name) = match self.ppa() {
            Some((owner, name)) => {
                let codename = self
                    .codename
                    .clone()
                    .unwrap_or_else(|| answer.get("codename"));
                if codename.is_empty() {
                    return Err(Error::failed("a PPA is for Ubuntu")
                        .help("`codename` names the release to use"));
                }
                let source = format!(
                    "deb https://ppa.launchpadcontent.net/{owner}/{name}/ubuntu {codename} main"
                );
                (source, slug(&format!("{} {codename}", self.repo)))
            }
            None => parse(&self.repo)
                .map(|(_, source)| (source.clone(), slug(&place(&source))))
                .unwrap_or_default(),
        };
        let own = format!(
            "/etc/apt/sources.list.d/{}.list",
            self.filename.as_ref().unwrap_or(&name)
        );
        let mut paths: Vec<_> = answer
            .fields
            .all("file")
            .map(|path| String::from_utf8_lossy(path).into_owned())
            .collect();
        if !paths.contains(&own) {
            paths.push(own.clone());
        }
        let probes: Vec<_> = paths
            .iter()
            .map(|path| Probe::exact(path).follow(true).content())
            .collect();
        let files = Probe::all(observer, &probes).await?;
        let mut key = None;
        let listed = files.iter().any(|file| {
            file.lines()
                .is_ok_and(|lines| has(&lines, true, &source).is_some())
        });
        if let Some((owner, archive)) = self.ppa()
            && self.state.wanted()
            && !listed
        {
            let url = format!(
                "https://api.launchpad.net/devel/~{owner}/+archive/ubuntu/{archive}?ws.op=getSigningKeyData"
            );
            let reply = download(observer, &url, self.validate_certs).await?;
            let armoured =
                serde_json::from_slice::<String>(&reply).map_or(reply, String::into_bytes);
            let bytes = openpgp::keys(&armoured)?
                .into_iter()
                .flat_map(|key| key.bytes)
                .collect();
            key = Some((
                File::read(observer, &format!("/etc/apt/trusted.gpg.d/{name}.gpg")).await?,
                bytes,
            ));
        }
        Ok(Observed {
            answer,
            source,
            own,
            files,
            key,
        })
    }

    fn plan(
        &self,
        Observed {
            answer,
            source,
            own,
            files,
            key,
        }: Observed,
    ) -> Result<Plan> {
        let files = files
            .iter()
            .map(|file| Ok((file, file.lines()?)))
            .collect::<Result<Vec<_>>>()?;
        let access = |file: &File| {
            let mode = match &self.mode {
                None if !file.exists() => Some(Mode::Bits(0o644)),
                given if file.path == own && self.state.wanted() => given.clone(),
                _ => None,
            };
            Access {
                mode,
                ..Access::default()
            }
        };
        let mut work = PlannedSteps::default();
        let mut gained = None;
        let mut removed = Vec::new();
        if let Some((file, bytes)) = key {
            let access = Access {
                mode: Some(Mode::Bits(0o644)),
                ..Access::default()
            };
            work.edit(file.edit(&bytes, WriteOptions::new(&access))?);
        }
        let mut listing = files
            .iter()
            .filter(|(_, lines)| has(lines, true, &source).is_some())
            .peekable();
        if !self.state.wanted() {
            for (file, lines) in listing {
                let mut lines = lines.clone();
                lines.retain(|line| parse(line) != Some((true, source.clone())));
                if lines.is_empty() {
                    removed.push(file.path.as_str());
                    work.edit(file.remove());
                } else {
                    work.edit(file.edit_lines(&lines, WriteOptions::new(&access(file)))?);
                }
            }
        } else if listing.peek().is_none() {
            let disabled = files
                .iter()
                .find(|(_, lines)| has(lines, false, &source).is_some());
            if let Some((file, lines)) =
                disabled.or(files.iter().find(|(file, _)| file.path == own))
            {
                let mut lines = lines.clone();
                match has(&lines, false, &source).and_then(|at| lines.get_mut(at)) {
                    Some(line) => *line = line.trim_start_matches(['#', ' ', '\t']).to_owned(),
                    None => lines.push(source.clone()),
                }
                work.edit(file.edit_lines(
                    &lines,
                    WriteOptions {
                        parents: true,
                        ..WriteOptions::new(&access(file))
                    },
                )?);
                gained = Some(*file);
            }
        }
        if self.update_cache && !work.is_empty() {
            work.add(
                answer.step("packages", "update the package lists", self.update(gained)),
                [],
            );
        }
        let has_line = |(file, lines): &&(&File, Vec<String>)| {
            file.path == own && has(lines, true, &source).is_some()
        };
        if let Some((file, _)) = files.iter().find(has_line)
            && self.state.wanted()
        {
            work.edit(file.adjust(&access(file))?);
        }
        let added: Json = gained
            .iter()
            .filter(|file| !file.exists())
            .map(|file| file.path.as_str())
            .collect();
        let report = Report::new()
            .with("repo", self.repo.as_str())
            .with("state", self.state.name());
        let report = report.warn_all(files.iter().filter_map(|(file, _)| file.format_warning()));
        Ok(work.plan(
            report
                .with("sources_added", added)
                .with("sources_removed", removed),
        ))
    }
}
