use std::time::Instant;

use pvbook_converge::{Change, Error, Module, Observer, Plan, Report, Result, Spec, Step};
use pvbook_remote::Script;
use schemars::JsonSchema;
use serde::Deserialize;

use super::entry::{Entry, FORMAT, Kind};
use super::path::{base_name, join};
use super::stat::Algorithm;
use super::{Access, Fields, File, Probe, Source, WriteOptions, normalized};
use crate::host::files::http::{Client, REFUSED, Request, Response, file_name};
use crate::host::files::last_output;

pub(super) static SPEC: Spec = Spec::host::<GetUrl>("get_url")
    .refuses(REFUSED)
    .example("- get_url:\n    url: https://get.k3s.io\n    dest: /usr/local/bin/k3s-install.sh\n    mode: '0755'\n")
    .returns(&[
        ("dest", "The file's path, with its `mode`, `owner`, `group` and `size`."),
        ("status_code", "The HTTP status, if a request was made."),
        ("checksum_src", "The SHA-1 of what was downloaded."),
        ("backup_file", "The backup's path."),
    ]);

/// Downloads a file on the target, which needs `curl` (or `wget`, without headers or credentials).
#[derive(Deserialize, JsonSchema)]
struct GetUrl {
    #[serde(flatten)]
    client: Client,
    /// The file's path. In a directory, the server or the URL names it.
    dest: String,
    /// `ALGORITHM:SUM`, or `ALGORITHM:URL` of a list of sums. A file that has it is not downloaded again.
    checksum: Option<String>,
    /// Download and compare, even if the server's copy is no newer.
    #[serde(default)]
    force: bool,
    /// Keep a dated copy of the old file.
    #[serde(default)]
    backup: bool,
    /// The directory to download into first.
    tmp_dest: Option<String>,
    #[serde(flatten)]
    access: Access,
}

struct Observed {
    file: File,
    /// The sum that the download must have.
    expected: Option<String>,
    freshness: Freshness,
}

/// Whether the file at `dest` has to be downloaded.
enum Freshness {
    /// It is missing, or differs.
    Outdated,
    /// It has the expected checksum, so the server was not asked.
    ChecksumMatches,
    /// The server has nothing newer, or has the same content.
    SameAsServer(Box<Response>),
}

fn refused(response: &Response, url: &str) -> Error {
    Error::failed(format!("Request failed for {url}: {}", response.message))
        .with("status_code", response.status)
        .with("response", response.message.as_str())
        .with("url", url)
}

/// The sum for `name` in a list as `sha256sum` or its BSD form writes it.
fn listed_sum<'a>(list: &'a str, name: &str) -> Option<&'a str> {
    if let [only] = list.split_whitespace().collect::<Vec<_>>()[..] {
        return Some(only);
    }
    list.lines().find_map(|line| {
        let bsd = line
            .split_once(" (")
            .and_then(|(_, rest)| rest.rsplit_once(") = "));
        let (file, sum) = bsd.or_else(|| line.split_once(' ').map(|(sum, file)| (file, sum)))?;
        (file.trim().trim_start_matches('*').trim_start_matches("./") == name).then_some(sum.trim())
    })
}

impl GetUrl {
    fn checksum(&self) -> Result<Option<(&str, &str)>> {
        let Some(text) = self.checksum.as_deref().filter(|text| !text.is_empty()) else {
            return Ok(None);
        };
        match text.split_once(':') {
            Some((algorithm, sum)) if Algorithm::NAMES.contains(&algorithm) => {
                Ok(Some((algorithm, sum)))
            }
            _ => Err(
                Error::invalid("checksum has to be in the format <algorithm>:<checksum>").help(
                    format!("the algorithms are {}", Algorithm::NAMES.join(", ")),
                ),
            ),
        }
    }

    async fn query(
        &self,
        observer: &Observer,
        request: &Request<'_>,
        then: &str,
    ) -> Result<(Response, Fields)> {
        let fields = Fields::read(
            observer,
            Script::new(request.script(true, self.tmp_dest.as_deref()) + then),
        )
        .await?;
        Ok((Response::read(&fields), fields))
    }

    async fn expected_sum(&self, observer: &Observer) -> Result<Option<String>> {
        let Some((_, given)) = self.checksum()? else {
            return Ok(None);
        };
        let mut sum = given.to_owned();
        if given.contains("://") {
            let client = self.client.at(given)?;
            let (response, fields) = self
                .query(
                    observer,
                    &client.request(10),
                    "pv_field body; cat \"$pv_body\"",
                )
                .await?;
            if !response.is_success() {
                return Err(refused(&response, &client.shown_url()));
            }
            let list = normalized(fields.all("body").next().unwrap_or_default());
            let name = file_name(&self.client.url);
            let missing = || {
                Error::failed(format!(
                    "Unable to find a checksum for file '{name}' in '{}'",
                    client.shown_url()
                ))
            };
            sum = listed_sum(&list, &name).ok_or_else(missing)?.to_owned();
        }
        let sum: String = sum.chars().filter(|c| c.is_alphanumeric()).collect();
        if sum.is_empty() || !sum.chars().all(|c| c.is_ascii_hexdigit()) {
            return Err(Error::failed("The checksum format is invalid"));
        }
        Ok(Some(sum.to_ascii_lowercase()))
    }

    /// In check mode, finds out whether the download would work, without making it.
    async fn check_link(&self, observer: &Observer) -> Result<()> {
        let mut request = self.client.request(10);
        request.head_only();
        let (response, _) = self.query(observer, &request, "").await?;
        // A signed URL, and some servers, refuse HEAD and still serve GET.
        if response.is_success() || matches!(response.status, Some(403 | 405 | 501)) {
            return Ok(());
        }
        // An earlier task may be what starts the server or publishes the file.
        let error = refused(&response, &self.client.shown_url());
        Err(Error::undetermined(error.to_string()))
    }

    /// The name that the server gives the file, asked for with one byte of it.
    async fn served_name(&self, observer: &Observer) -> Result<String> {
        let mut request = self.client.request(10);
        request.first_byte_only();
        let (response, _) = self.query(observer, &request, "").await?;
        let offered = response
            .headers
            .get("content-disposition")
            .and_then(|value| {
                let name = value
                    .split(';')
                    .find_map(|part| part.trim().strip_prefix("filename="))?;
                Some(base_name(name.trim_matches('"')).to_owned())
            });
        let offered = offered.filter(|name| !matches!(name.as_str(), "" | "." | ".."));
        Ok(offered.unwrap_or_else(|| file_name(response.url.as_ref().unwrap_or(&self.client.url))))
    }
}

impl Module for GetUrl {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        self.checksum()?;
        self.access.check()?;
        self.client.check()
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        let expected = self.expected_sum(observer).await?;
        let algorithm = self.checksum()?.map_or("sha1", |(algorithm, _)| algorithm);
        let mut file = Probe::new(&self.dest)
            .follow(true)
            .checksum(algorithm)
            .on(observer)
            .await?;
        if file.is_directory() {
            let path = join(&file.path, &self.served_name(observer).await?);
            file = Probe::exact(&path).checksum(algorithm).on(observer).await?;
        }
        let freshness = match file
            .entry
            .as_ref()
            .filter(|entry| entry.kind() == Kind::File)
        {
            None => Freshness::Outdated,
            Some(_) if expected.is_some() => {
                if expected == file.checksum {
                    Freshness::ChecksumMatches
                } else {
                    Freshness::Outdated
                }
            }
            Some(entry) => {
                let mut request = self.client.request(10);
                let since =
                    jiff::Timestamp::from_second(entry.modified.seconds as i64).unwrap_or_default();
                let condition = since
                    .strftime("If-Modified-Since: %a, %d %b %Y %H:%M:%S GMT")
                    .to_string();
                request.hint(
                    "header",
                    if self.force {
                        "Cache-Control: no-cache"
                    } else {
                        &condition
                    },
                );
                let (response, fields) = self
                    .query(observer, &request, "pv_field sum; sha1sum <\"$pv_body\"")
                    .await?;
                if !response.is_success() && response.status != Some(304) {
                    return Err(refused(&response, &self.client.shown_url()));
                }
                let same = fields
                    .text("sum")
                    .zip(file.checksum.as_ref())
                    .is_some_and(|(new, old)| new.starts_with(old));
                if same || response.status == Some(304) {
                    Freshness::SameAsServer(Box::new(response))
                } else {
                    Freshness::Outdated
                }
            }
        };
        if observer.check_mode() && matches!(freshness, Freshness::Outdated) {
            self.check_link(observer).await?;
        }
        Ok(Observed {
            file,
            expected,
            freshness,
        })
    }

    fn plan(
        &self,
        Observed {
            file,
            expected,
            freshness,
        }: Observed,
    ) -> Result<Plan> {
        let url = self.client.shown_url();
        let report = Report::new()
            .with("dest", file.path.as_str())
            .with("url", url.as_str());
        if !matches!(freshness, Freshness::Outdated) {
            let edit = file.adjust(&self.access)?;
            let report = if let Freshness::SameAsServer(response) = freshness {
                report
                    .with("msg", response.message)
                    .with("status_code", response.status)
            } else if edit.is_some() {
                report.with("msg", "file already exists but file attributes changed")
            } else {
                report.with("msg", "file already exists")
            };
            return Ok(file.conclude(edit, report.with("elapsed", 0)));
        }
        let options = WriteOptions {
            backup: self.backup,
            ..WriteOptions::new(&self.access)
        };
        let edit = file.replace(Source::Remote("\"$pv_body\"".into()), options)?;
        let mut text = self
            .client
            .request(10)
            .script(true, self.tmp_dest.as_deref())
            + "[ \"$pv_ok\" ] || exit 0\n";
        if let Some(((algorithm, _), sum)) = self.checksum()?.zip(expected.as_ref()) {
            text.push_str(&format!(
                "s=$({algorithm}sum <\"$pv_body\") || exit\n[ \"${{s%% *}}\" = {sum} ] || {{ pv_field wrong \"${{s%% *}}\"; exit 0; }}\n"
            ));
        }
        text.push_str(&format!(
            "s=$(sha1sum <\"$pv_body\"); pv_field sum \"${{s%% *}}\"\n({}\n) || exit\npv_field entry; stat -c \"{FORMAT}\" {}",
            edit.script.text(),
            file.word()
        ));
        let (script, mark) = Fields::prepare(Script::new(text));
        let change = Change::new(report)
            .step(Step::script(format!("download {url}"), script))
            .diffs(edit.diffs);
        let backup = edit.backup;
        let start = Instant::now();
        Ok(Plan::from(change.finish(move |report, done| {
            let fields = Fields::parse(&last_output(done).stdout, &mark);
            let response = Response::read(&fields);
            let mut report = report
                .with("status_code", response.status)
                .with("elapsed", start.elapsed().as_secs());
            let Some((entry, _)) = fields.all("entry").next().and_then(Entry::parse) else {
                let message = match fields.text("wrong").zip(expected) {
                    Some((found, sum)) => {
                        format!("The checksum for {url} did not match {sum}; it was {found}.")
                    }
                    None => refused(&response, &url).to_string(),
                };
                return Ok(report
                    .with("response", response.message)
                    .changed(false)
                    .fail(message));
            };
            if let Some(path) = backup {
                report = report.with("backup_file", path);
            }
            Ok(report
                .with("msg", response.message)
                .with("checksum_src", fields.text("sum"))
                .with_all(entry.summary()))
        })))
    }
}
