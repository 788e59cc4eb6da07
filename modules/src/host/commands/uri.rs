use indexmap::IndexMap;
use pvbook_converge::{
    Change, Error, Json, Map, Module, Observer, Plan, Report, Result, Spec, Step,
};
use pvbook_remote::{Content, Script, quote};
use schemars::JsonSchema;
use serde::Deserialize;

use super::multipart::Form;
use super::run::{Guards, SkipReason};
use super::script::SCRATCH;
use super::uri_result::describe;
use crate::host::files::http::{Client, MOST_REDIRECTS, REFUSED, Response, plain_text};
use crate::host::files::{
    Access, Entry, FORMAT, Fields, File, Probe, Source, WriteOptions, expand_path, join,
    local_content, python_json, receive,
};

pub(super) static SPEC: Spec = Spec::host::<Uri>("uri")
    .no_check_mode()
    .refuses(REFUSED)
    .example("- uri:\n    url: https://localhost:6443/readyz\n    validate_certs: false\n    status_code: [200, 401]\n")
    .returns(&[
        ("status", "The HTTP status, or -1 without an answer. Each header is a field too."),
        ("json", "The body, if it is JSON."),
        ("content", "The body, with `return_content`."),
        ("path", "Where the body was saved, with its `mode`, `owner`, `group` and `size`."),
        ("url", "The address after redirects; also `redirected`."),
        ("cookies", "The cookies that were set; also `cookies_string`."),
    ]);

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum BodyFormat {
    #[default]
    Raw,
    Json,
    FormUrlencoded,
    FormMultipart,
}

/// Which redirects are followed.
#[derive(Clone, Copy, PartialEq)]
enum Redirects {
    All,
    /// Only for GET and HEAD.
    Safe,
    /// As `Safe`, and for a POST that the redirect turns into a GET.
    Urllib2,
    Never,
}

/// Sends an HTTP request from the target, which needs `curl` or Python (or `wget`, for a plain GET).
#[derive(Deserialize, JsonSchema)]
struct Uri {
    #[serde(flatten)]
    client: Client,
    /// The method, `GET` by default.
    method: Option<String>,
    /// What to send.
    body: Option<Json>,
    /// How `body` is encoded, `raw` by default.
    #[serde(default)]
    body_format: BodyFormat,
    /// A file to send, in place of `body`.
    src: Option<String>,
    /// `src` is on the target.
    #[serde(default)]
    remote_src: bool,
    /// The statuses that count as success, 200 by default.
    status_code: Option<Vec<i64>>,
    /// Return the body as `content`.
    #[serde(default)]
    return_content: bool,
    /// `all`, `none`, `urllib2`, or `safe` (the default), which follows only for GET and HEAD.
    follow_redirects: Option<String>,
    /// Ask caches for a fresh answer.
    #[serde(default)]
    force: bool,
    /// Connect to this socket on the target.
    unix_socket: Option<String>,
    /// A file or directory on the target to save the body in.
    dest: Option<String>,
    /// Do nothing if this path exists.
    creates: Option<String>,
    /// Do nothing unless this path exists.
    removes: Option<String>,
    #[serde(flatten)]
    access: Access,
}

/// One request of the task: its own, or one that a redirect leads to.
struct Hop {
    /// How many came before it.
    number: usize,
    client: Client,
    method: String,
    has_body: bool,
    /// Those that the earlier answers set.
    cookies: IndexMap<String, String>,
}

impl Hop {
    fn response(&self, fields: &Fields) -> Response {
        let mut response = Response::read(fields);
        response.redirected |= self.number > 0;
        let own_cookies = std::mem::replace(&mut response.cookies, self.cookies.clone());
        response.cookies.extend(own_cookies);
        response
    }

    fn label(&self) -> String {
        match self.number {
            0 => format!("request {}", self.client.shown_url()),
            number => format!("follow redirect {number}"),
        }
    }
}

enum Observed {
    Skipped(SkipReason),
    /// The next step.
    Pending(Box<Step>),
    Answered(Report),
}

const NAME_STEP: &str = "name the saved file";

/// What a step of an earlier round printed.
fn printed_by(observer: &Observer, label: &str) -> Option<Fields> {
    let output = observer.done(label)?.output.unwrap_or_default();
    Some(Fields::parse(&output.stdout, Fields::mark()))
}

fn step(label: &str, script: Script) -> Step {
    Step::script(label, Fields::prepare(script).0).action()
}

fn form(body: &Json) -> Result<String> {
    let wrong = || Error::invalid("a form's body is a map, or a list of pairs");
    let pair = |item: &Json| match item.as_array().map(Vec::as_slice) {
        Some([name, value]) => Ok((plain_text(name), value.clone())),
        _ => Err(wrong()),
    };
    let pairs: Vec<(String, Json)> = match body {
        Json::Object(map) => map.clone().into_iter().collect(),
        Json::Array(items) => items.iter().map(pair).collect::<Result<_>>()?,
        _ => return Err(wrong()),
    };
    let mut form = url::form_urlencoded::Serializer::new(String::new());
    for (name, value) in &pairs {
        for value in value
            .as_array()
            .map_or(std::slice::from_ref(value), Vec::as_slice)
        {
            if !value.is_null() {
                form.append_pair(name, &plain_text(value));
            }
        }
    }
    Ok(form.finish())
}

impl Uri {
    fn method(&self) -> String {
        self.method.as_deref().unwrap_or("GET").to_ascii_uppercase()
    }

    fn accepted(&self) -> &[i64] {
        self.status_code.as_deref().unwrap_or(&[200])
    }

    fn redirects(&self) -> Result<Redirects> {
        let given = self.follow_redirects.as_deref().unwrap_or("safe");
        match given.to_lowercase().as_str() {
            "all" | "yes" | "true" => Ok(Redirects::All),
            "none" | "no" | "false" => Ok(Redirects::Never),
            "safe" => Ok(Redirects::Safe),
            "urllib2" => Ok(Redirects::Urllib2),
            other => Err(Error::invalid(format!(
                "follow_redirects is all, none, safe or urllib2, not `{other}`"
            ))),
        }
    }

    /// The body, unless it is a file or a multipart form.
    fn body_text(&self) -> Result<Option<String>> {
        Ok(match (&self.body, self.body_format) {
            (_, BodyFormat::FormMultipart) => None,
            (None, BodyFormat::Json) => Some("null".to_owned()),
            (None, _) => None,
            (Some(Json::String(text)), _) => Some(text.clone()),
            (Some(value), BodyFormat::FormUrlencoded) => Some(form(value)?),
            (Some(value), _) => Some(python_json(value)),
        })
    }

    fn multipart(&self) -> Result<Option<Form>> {
        if self.body_format != BodyFormat::FormMultipart {
            return Ok(None);
        }
        let form = Form::parse(self.body.as_ref())?;
        if self.remote_src && form.has_files() {
            let problem = "the files of a multipart form cannot be on the target";
            return Err(Error::unsupported(problem).at("remote_src"));
        }
        Ok(Some(form))
    }

    /// Whether the hop's redirects can be left to curl. It would keep a method such as DELETE where Ansible goes on
    /// with GET, and it cannot leave a header behind.
    fn curl_follows(&self, hop: &Hop) -> Result<bool> {
        let redirects = self.redirects()?;
        let agrees = match hop.method.as_str() {
            "GET" | "HEAD" => redirects != Redirects::Never,
            "POST" => redirects == Redirects::All,
            _ => false,
        };
        Ok(agrees && !hop.client.leaves_header_behind())
    }

    /// The request that follows `response`, if there is one.
    fn next_hop(&self, hop: &Hop, response: &Response) -> Result<Option<Hop>> {
        let method = hop.method.as_str();
        let is_safe = matches!(method, "GET" | "HEAD");
        let repeats_request = matches!(response.status, Some(307 | 308));
        let follows = match self.redirects()? {
            Redirects::All => true,
            Redirects::Safe => is_safe,
            Redirects::Urllib2 => is_safe || (method == "POST" && !repeats_request),
            Redirects::Never => false,
        };
        if !follows || self.curl_follows(hop)? || hop.number == MOST_REDIRECTS {
            return Ok(None);
        }
        let Some(mut client) = hop.client.redirected(response) else {
            return Ok(None);
        };
        if !repeats_request {
            client.remove_header("Content-Type");
            client.remove_header("Content-Length");
        }
        let mut cookies = hop.cookies.clone();
        cookies.extend(response.cookies.clone());
        let keeps_method =
            is_safe || repeats_request || (response.status == Some(301) && method != "POST");
        Ok(Some(Hop {
            number: hop.number + 1,
            client,
            method: if keeps_method { method } else { "GET" }.to_owned(),
            has_body: hop.has_body && repeats_request,
            cookies,
        }))
    }

    /// `dest` is the file or directory in which the body is saved.
    fn script(&self, observer: &Observer, hop: &Hop, dest: Option<&File>) -> Result<Script> {
        let mut client = hop.client.clone();
        let mut input = None;
        let mut upload = None;
        let mut data = None;
        if !hop.has_body {
            // A redirect has left it behind.
        } else if let Some(src) = &self.src {
            if self.remote_src {
                data = Some(expand_path(src));
            } else {
                let path = observer.find_file("files", src)?;
                upload = Some(local_content(observer, &path, true)?);
                data = Some("\"$pv_upload\"".to_owned());
            }
        } else if let Some(form) = self.multipart()? {
            let (content_type, body) = form.encode(observer)?;
            client.remove_header("Content-Type");
            client
                .headers
                .insert("Content-Type".into(), content_type.into());
            input = Some(Content::from(body));
        } else {
            input = self.body_text()?.map(|text| text.into_bytes().into());
        }
        if input.is_some() {
            data = Some("-".to_owned());
        }
        let mut request = client.request(30);
        match (hop.method.as_str(), &data) {
            ("HEAD", _) => request.head_only(),
            ("POST", None) => request.argument("--data-binary ''"),
            ("GET", None) | ("POST", _) => {}
            (method, _) => request.set("request", method),
        }
        if let Some(data) = &data {
            request.argument(&format!("--data-binary @{data} -H Expect:"));
        }
        if hop.has_body && !client.has_header("Content-Type") {
            match self.body_format {
                BodyFormat::Json => request.set("header", "Content-Type: application/json"),
                // curl would call an empty POST a form.
                BodyFormat::Raw if data.is_none() => request.hint("header", "Content-Type:"),
                _ => {}
            }
        }
        let old_file = dest.and_then(|dest| dest.entry.as_ref());
        if self.force {
            request.set("header", "Cache-Control: no-cache");
        } else if let Some(entry) = old_file.filter(|entry| !entry.is_directory()) {
            request.only_if_newer_than(entry);
        }
        if let Some(socket) = &self.unix_socket {
            request.argument(&format!("--unix-socket {}", expand_path(socket)));
        }
        let mut text = request.script(self.curl_follows(hop)?, None);
        if hop.method != "HEAD" {
            // The result has no use for the body of a success that is neither JSON nor asked for.
            text.push_str(&format!(
                "if {} || [ -z \"$pv_ok\" ] || grep -qiE '^content-type:.*(json|javascript)' \"$pv_tmp/head\"\n\
                 then pv_field body; cat \"$pv_body\"; fi\n",
                self.return_content
            ));
        }
        if let Some(dest) = dest {
            text.push_str(&self.save_if_accepted(dest)?);
        }
        Ok(match upload {
            Some(content) => receive(SCRATCH, content).followed_by(&format!("({text}\n)")),
            None => Script::new(text).input(input),
        })
    }

    /// Shell text that makes the file `source` the content of `file`, and prints the field `saved`.
    fn save(&self, source: String, file: &File) -> Result<String> {
        let edit = file.replace(Source::Remote(source), WriteOptions::new(&self.access))?;
        Ok(format!(
            "({}\n) || exit; pv_field saved; stat -c \"{FORMAT}\" {}\n",
            edit.script.text(),
            file.word()
        ))
    }

    /// Shell text that saves the body. In a directory it is only held, until the answer has told its name.
    fn save_if_accepted(&self, dest: &File) -> Result<String> {
        let save = if dest.is_directory() {
            format!(
                "h=$(mktemp {}/.pvbook-XXXXXX) && cat \"$pv_body\" >\"$h\" || {{ rm -f \"$h\"; exit 1; }}\n\
                 pv_field held \"$h\"\n",
                dest.word()
            )
        } else {
            self.save("\"$pv_body\"".into(), dest)?
        };
        let mut patterns = "''".to_owned();
        for status in self.accepted().iter().filter(|status| **status != 304) {
            patterns.push_str(&format!("|{status}"));
        }
        Ok(format!(
            "[ $pv_rc != 0 ] || case $pv_code in {patterns}) {save};; esac\n"
        ))
    }

    /// The step that gives a held body its name.
    async fn name_step(&self, observer: &Observer, held: &str, path: &str) -> Result<Step> {
        let mut file = Probe::exact(path).follow(true).on(observer).await?;
        file.write_over_link();
        let tidy = format!("h={}; trap 'rm -f -- \"$h\"' EXIT\n", quote(held));
        // Even if the file cannot be replaced, the held body must go.
        let save = self
            .save("\"$h\"".into(), &file)
            .unwrap_or_else(|error| format!("echo {} >&2; exit 1", quote(&error.to_string())));
        Ok(step(NAME_STEP, Script::new(tidy + &save)))
    }

    async fn request_step(&self, observer: &Observer, hop: &Hop) -> Result<Step> {
        let mut dest = None;
        if let Some(path) = &self.dest {
            let mut file = Probe::new(path).follow(true).on(observer).await?;
            if !file.is_directory() {
                file.write_over_link();
            }
            observer.pin("dest", || Ok(file.described().into()))?;
            dest = Some(file);
        }
        let script = self.script(observer, hop, dest.as_ref())?;
        let client = hop.client.clone();
        // The server may have answered before the body could not be saved.
        Ok(step(&hop.label(), script).describe_failure(move |output| {
            let fields = Fields::parse(&output.stdout, Fields::mark());
            let mut result = Map::from_iter([
                ("stdout".to_owned(), "".into()),
                ("stdout_lines".to_owned(), Json::Array(Vec::new())),
            ]);
            if fields.has("head") {
                result.extend(describe(
                    &Response::read(&fields),
                    &[],
                    &client,
                    false,
                    false,
                ));
            }
            result
        }))
    }

    /// Goes on from the answer to the last request.
    async fn conclude(
        &self,
        observer: &Observer,
        hop: Hop,
        mut fields: Fields,
    ) -> Result<Observed> {
        let response = hop.response(&fields);
        let body = fields.take("body").unwrap_or_default();
        let mut dest = match observer.pinned("dest") {
            Some(Json::Object(described)) => described,
            _ => Map::new(),
        };
        if let Some(held) = fields.text("held") {
            let directory = dest.get("path").and_then(Json::as_str).unwrap_or_default();
            let named = join(directory, &response.file_name(&hop.client.url));
            let Some(printed) = printed_by(observer, NAME_STEP) else {
                let step = self.name_step(observer, &held, &named).await?;
                return Ok(Observed::Pending(step.into()));
            };
            fields = printed;
            dest.insert("path".into(), named.into());
        }
        let accepted = self.accepted();
        let refused = response.status.filter(|status| !accepted.contains(status));
        let result = describe(
            &response,
            &body,
            &hop.client,
            self.return_content,
            refused.is_none(),
        );
        let mut report = Report::new()
            .with_all(result)
            .with_all(dest)
            .with("elapsed", observer.elapsed().as_secs())
            .changed(fields.has("saved"));
        if let Some((entry, _)) = fields.all("saved").next().and_then(Entry::parse) {
            report = report.with_all(entry.summary());
        }
        if let Some(status) = refused {
            let message = response.message;
            report = report.fail(format!(
                "Status code was {status} and not {accepted:?}: {message}"
            ));
        }
        Ok(Observed::Answered(report))
    }
}

impl Module for Uri {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        if self.body.is_some() && self.src.is_some() {
            return Err(Error::invalid("body and src exclude each other"));
        }
        if !self.method().bytes().all(|byte| byte.is_ascii_uppercase()) {
            return Err(Error::invalid(
                "method must be one word, such as GET or POST",
            ));
        }
        self.redirects()?;
        self.body_text()?;
        self.multipart()?;
        self.access.check()?;
        self.client.check()
    }

    /// Each round goes through the answers so far, which asks nothing of the target.
    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        let method = self.method();
        let mut hop = Hop {
            number: 0,
            client: self.client.clone(),
            has_body: method != "HEAD",
            cookies: IndexMap::new(),
            method,
        };
        while let Some(fields) = printed_by(observer, &hop.label()) {
            match self.next_hop(&hop, &Response::read(&fields))? {
                Some(next) => hop = next,
                None => return self.conclude(observer, hop, fields).await,
            }
        }
        let guards = Guards {
            creates: self.creates.clone(),
            removes: self.removes.clone(),
            chdir: None,
        };
        if hop.number == 0
            && let Some(reason) = guards.observe(observer).await?
        {
            return Ok(Observed::Skipped(reason));
        }
        let step = self.request_step(observer, &hop).await?;
        Ok(Observed::Pending(step.into()))
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        Ok(match observed {
            Observed::Skipped(SkipReason { path, exists }) => {
                let state = if exists { "exists" } else { "does not exist" };
                Report::new()
                    .with("stdout", format!("skipped, since '{path}' {state}"))
                    .into()
            }
            Observed::Pending(step) => Change::new(Report::new()).step(*step).into(),
            Observed::Answered(report) => report.into(),
        })
    }
}
