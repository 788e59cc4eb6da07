use std::time::Instant;

use pvbook_converge::{Change, Error, Json, Module, Observer, Plan, Report, Result, Spec, Step};
use pvbook_remote::{Script, quote};
use schemars::JsonSchema;
use serde::Deserialize;

use super::entry::{Entry, FORMAT, Kind};
use super::path::join;
use super::stat::Algorithm;
use super::{Access, Fields, File, Probe, Source, WriteOptions, normalized};
use crate::host::files::http::{Client, MOST_REDIRECTS, REFUSED, Request, Response, file_name};
use crate::host::files::last_output;

pub(super) static SPEC: Spec = Spec::host::<GetUrl>("get_url")
    .refuses(REFUSED)
    .example("- get_url:\n    url: https://get.k3s.io\n    dest: /usr/local/bin/k3s-install.sh\n    mode: '0755'\n")
    .returns(&[
        ("dest", "The file's path, with its `mode`, `owner`, `group` and `size`."),
        ("status_code", "The HTTP status, if a request was made."),
        ("checksum_src", "The SHA-1 of what was downloaded."),
        ("checksum_dest", "The SHA-1 of the file that was there."),
        ("md5sum", "The MD5 of what was downloaded."),
        ("backup_file", "The backup's path."),
    ]);

/// Downloads a file on the target, which needs `curl` or Python (or `wget`, without headers or credentials).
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

/// Prints the path and the hashes of a download for [`with_hashes`]. A system in FIPS mode may refuse MD5.
const HASH_BODY: &str = r#"pv_field src "$pv_body"; pv_field sha1; sha1sum <"$pv_body"; pv_field md5; md5sum <"$pv_body" 2>/dev/null || :"#;

struct Observed {
    file: File,
    /// Where the download comes from.
    client: Client,
    /// The sum that the download must have.
    expected: Option<String>,
    freshness: Freshness,
    /// In check mode, what the server said when it was asked whether it has the file.
    link_message: Option<String>,
}

/// Whether the file at `dest` has to be downloaded.
enum Freshness {
    /// It is missing, or differs.
    Outdated,
    /// It has the expected checksum, so the server was not asked.
    ChecksumMatches,
    /// The server has nothing newer, or has the same content, whose hashes are then in the fields.
    SameAsServer(Box<Response>, Fields),
}

fn with_hashes(mut report: Report, fields: &Fields) -> Report {
    if let Some(path) = fields.text("src") {
        report = report.with("src", path);
    }
    report
        .with("checksum_src", fields.hash("sha1"))
        .with("md5sum", fields.hash("md5"))
}

/// Any other success, such as 204 or 206, does not bring the whole file.
fn is_whole(response: &Response) -> bool {
    matches!(response.status, None | Some(200))
}

fn refused(response: &Response, url: &str) -> Error {
    Error::failed(format!("Request failed for {url}: {}", response.message))
        .with("status_code", response.status)
        .with("response", response.message.as_str())
        .with("url", url)
}

/// The sum for `name` in a list as `sha256sum`, its BSD form or OpenSSL writes it.
fn listed_sum<'a>(list: &'a str, name: &str) -> Option<&'a str> {
    if let [only] = list.split_whitespace().collect::<Vec<_>>()[..] {
        return Some(only);
    }
    list.lines().find_map(|line| {
        let bsd = line.rsplit_once("= ").and_then(|(start, sum)| {
            let (_, file) = start.trim_end().strip_suffix(')')?.split_once('(')?;
            Some((sum, file))
        });
        let (sum, file) = bsd.or_else(|| line.split_once([' ', '\t']))?;
        let file = file.trim().trim_start_matches('*');
        (file == name || file.trim_start_matches(['.', '/']) == name).then_some(sum.trim())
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
            Some((algorithm, _)) if algorithm.starts_with("sha3_") => Err(Error::unsupported(
                format!("the algorithm {algorithm} is not supported"),
            )),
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

    /// Follows the first redirects here if some headers must stay behind.
    async fn past_redirects(&self, observer: &Observer, mut client: Client) -> Result<Client> {
        for _ in 0..MOST_REDIRECTS {
            if !client.leaves_header_behind() {
                break;
            }
            let mut request = client.request(10);
            request.first_byte_only();
            let script = Script::new(request.script(false, self.tmp_dest.as_deref()));
            let response = Response::read(&Fields::read(observer, script).await?);
            match client.redirected(&response) {
                Some(next) => client = next,
                None => break,
            }
        }
        Ok(client)
    }

    async fn expected_sum(&self, observer: &Observer) -> Result<Option<String>> {
        let Some((_, given)) = self.checksum()? else {
            return Ok(None);
        };
        let mut sum = given.to_owned();
        if given.contains("://") {
            let client = self.client.at(given)?;
            let server = self.past_redirects(observer, client.clone()).await?;
            let (response, fields) = self
                .query(
                    observer,
                    &server.request(10),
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

    /// The failure of a request for `file`.
    fn refused_for(&self, response: &Response, file: &File) -> Error {
        refused(response, &self.client.shown_url())
            .with("dest", file.path.as_str())
            .with_all(file.summary())
    }

    /// In check mode, finds out whether the download would work, without making it.
    async fn check_link(
        &self,
        observer: &Observer,
        client: &Client,
        file: &File,
    ) -> Result<String> {
        let mut request = client.request(10);
        request.head_only();
        let (response, _) = self.query(observer, &request, "").await?;
        // A signed URL, and some servers, refuse HEAD and still serve GET.
        if response.is_success() || matches!(response.status, Some(403 | 405 | 501)) {
            return Ok(response.message);
        }
        Err(observer.missing(self.refused_for(&response, file)))
    }

    /// The name that the server gives the file, asked for with one byte of it.
    async fn served_name(&self, observer: &Observer) -> Result<String> {
        let client = self.past_redirects(observer, self.client.clone()).await?;
        let mut request = client.request(10);
        request.first_byte_only();
        let (response, _) = self.query(observer, &request, "").await?;
        Ok(response.file_name(&client.url))
    }

    /// The algorithm in which the file at `dest` is hashed.
    fn algorithm(&self) -> Result<&str> {
        Ok(self.checksum()?.map_or("sha1", |(algorithm, _)| algorithm))
    }

    /// Compares `file` with the answer to `request`.
    async fn compare(
        &self,
        observer: &Observer,
        request: &Request<'_>,
        file: &File,
    ) -> Result<Freshness> {
        let comparison = format!(
            "s=$({}sum <\"$pv_body\") || exit\nif [ \"${{s%% *}}\" = {} ]; then pv_field same; {HASH_BODY}; fi",
            self.algorithm()?,
            quote(file.checksum.as_deref().unwrap_or_default())
        );
        let (response, fields) = self.query(observer, request, &comparison).await?;
        if response.status == Some(304) {
            Ok(Freshness::SameAsServer(response.into(), Fields::default()))
        } else if !is_whole(&response) {
            Err(self.refused_for(&response, file))
        } else if fields.has("same") {
            Ok(Freshness::SameAsServer(response.into(), fields))
        } else {
            Ok(Freshness::Outdated)
        }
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
        let algorithm = self.algorithm()?;
        let mut file = Probe::new(&self.dest)
            .follow(true)
            .checksum(algorithm)
            .on(observer)
            .await?;
        let is_in_directory = file.is_directory();
        if is_in_directory {
            let path = join(&file.path, &self.served_name(observer).await?);
            let probe = Probe::exact(&path).follow(true).checksum(algorithm);
            file = probe.on(observer).await?;
        }
        let has_expected_sum = expected.is_some() && expected == file.checksum;
        if has_expected_sum && !self.force {
            return Ok(Observed {
                file,
                client: self.client.clone(),
                expected,
                freshness: Freshness::ChecksumMatches,
                link_message: None,
            });
        }
        let client = self.past_redirects(observer, self.client.clone()).await?;
        let freshness = match &file.entry {
            Some(entry)
                if entry.kind() == Kind::File && (expected.is_none() || has_expected_sum) =>
            {
                let mut request = client.request(10);
                if self.force {
                    request.hint("header", "Cache-Control: no-cache");
                } else if !is_in_directory {
                    request.only_if_newer_than(entry);
                }
                self.compare(observer, &request, &file).await?
            }
            _ => Freshness::Outdated,
        };
        let mut link_message = None;
        if matches!(freshness, Freshness::Outdated) {
            file.write_over_link();
            if observer.check_mode() {
                link_message = Some(self.check_link(observer, &client, &file).await?);
            }
        }
        Ok(Observed {
            file,
            client,
            expected,
            freshness,
            link_message,
        })
    }

    fn plan(
        &self,
        Observed {
            file,
            client,
            expected,
            freshness,
            link_message,
        }: Observed,
    ) -> Result<Plan> {
        let url = self.client.shown_url();
        let report = Report::new()
            .with("dest", file.path.as_str())
            .with("url", url.as_str())
            .with("checksum_src", Json::Null)
            .with("checksum_dest", Json::Null)
            .with("elapsed", 0);
        if !matches!(freshness, Freshness::Outdated) {
            let edit = file.adjust(&self.access)?;
            let report = if let Freshness::SameAsServer(response, fields) = freshness {
                with_hashes(report, &fields)
                    .with("checksum_dest", fields.hash("sha1"))
                    .with("msg", response.message)
                    .with("status_code", response.status)
            } else if edit.is_some() {
                report.with("msg", "file already exists but file attributes changed")
            } else {
                report.with("msg", "file already exists")
            };
            return Ok(file.conclude(edit, report));
        }
        let options = WriteOptions {
            backup: self.backup,
            ..WriteOptions::new(&self.access)
        };
        let edit = file.replace(Source::Remote("\"$pv_body\"".into()), options)?;
        let mut request = client.request(10);
        // A cache on the way may have the very copy that is to be replaced.
        if self.force || file.exists() {
            request.hint("header", "Cache-Control: no-cache");
        }
        let mut text = request.script(true, self.tmp_dest.as_deref())
            + "[ \"$pv_ok\" ] && [ \"${pv_code:-200}\" = 200 ] || exit 0\n";
        if file.checksum.is_some() {
            text.push_str(&format!("pv_field old; sha1sum <{}\n", file.word()));
        }
        if let Some(((algorithm, _), sum)) = self.checksum()?.zip(expected.as_ref()) {
            text.push_str(&format!(
                "s=$({algorithm}sum <\"$pv_body\") || exit\n[ \"${{s%% *}}\" = {sum} ] || {{ pv_field wrong \"${{s%% *}}\"; exit 0; }}\n"
            ));
        }
        text.push_str(&format!(
            "{HASH_BODY}\n({}\n) || exit\npv_field entry; stat -c \"{FORMAT}\" {}",
            edit.script.text(),
            file.word()
        ));
        let (script, mark) = Fields::prepare(Script::new(text));
        let change = Change::new(report.with("msg", link_message))
            .step(Step::script(format!("download {url}"), script))
            .diffs(edit.diffs);
        let backup = edit.backup;
        let old_file = file.summary();
        let start = Instant::now();
        Ok(Plan::from(change.finish(move |report, done| {
            let fields = Fields::parse(&last_output(done).stdout, &mark);
            let response = Response::read(&fields);
            let mut report = report
                .with("status_code", response.status)
                .with("checksum_dest", fields.hash("old"))
                .with("elapsed", start.elapsed().as_secs());
            let Some((entry, _)) = fields.all("entry").next().and_then(Entry::parse) else {
                let message = match fields.text("wrong").zip(expected) {
                    Some((found, sum)) => {
                        format!("The checksum for {url} did not match {sum}; it was {found}.")
                    }
                    None => refused(&response, &url).to_string(),
                };
                return Ok(report
                    .with_all(old_file)
                    .with("response", response.message)
                    .changed(false)
                    .fail(message));
            };
            if let Some(path) = backup {
                report = report.with("backup_file", path);
            }
            Ok(with_hashes(report, &fields)
                .with("msg", response.message)
                .with_all(entry.summary()))
        })))
    }
}
