use std::time::Instant;

use pvbook_converge::{
    Change, Error, Json, Map, Module, Observer, Plan, Report, Result, Spec, Step,
};
use pvbook_remote::{Content, Script};
use schemars::JsonSchema;
use serde::Deserialize;

use super::run::{Guards, SkipReason};
use super::script::SCRATCH;
use crate::host::files::http::{Client, REFUSED, Response, plain_text};
use crate::host::files::last_output;
use crate::host::files::receive;
use crate::host::files::{
    Access, Fields, File, Probe, Source, WriteOptions, expand_path, local_content, python_json,
};

pub(super) static SPEC: Spec = Spec::host::<Uri>("uri")
    .no_check_mode()
    .refuses(REFUSED)
    .example("- uri:\n    url: https://localhost:6443/readyz\n    validate_certs: false\n    status_code: [200, 401]\n")
    .returns(&[
        ("status", "The HTTP status, or -1 without an answer. Each header is a field too."),
        ("json", "The body, if it is JSON."),
        ("content", "The body, with `return_content`."),
        ("url", "The address after redirects; also `redirected`."),
        ("cookies", "The cookies that were set; also `cookies_string`."),
    ]);

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum BodyFormat {
    #[default]
    Raw,
    Json,
    FormUrlencoded,
}

/// Sends an HTTP request from the target, which needs `curl` (or `wget`, for a plain GET).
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
    /// `all`, `none`, or `safe` (the default), which follows only for GET and HEAD.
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

struct Observed {
    skip_reason: Option<SkipReason>,
    upload: Option<Content>,
    dest: Option<File>,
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

    fn follows(&self) -> Result<bool> {
        match self
            .follow_redirects
            .as_deref()
            .unwrap_or("safe")
            .to_lowercase()
            .as_str()
        {
            "all" | "yes" | "true" | "urllib2" => Ok(true),
            "none" | "no" | "false" => Ok(false),
            "safe" => Ok(matches!(self.method().as_str(), "GET" | "HEAD")),
            other => Err(Error::invalid(format!(
                "follow_redirects is all, none or safe, not `{other}`"
            ))),
        }
    }

    fn body(&self) -> Result<Option<String>> {
        Ok(match (&self.body, self.body_format) {
            (None, _) => None,
            (Some(Json::String(text)), _) => Some(text.clone()),
            (Some(value), BodyFormat::FormUrlencoded) => Some(form(value)?),
            (Some(value), _) => Some(python_json(value)),
        })
    }

    fn script(&self, upload: Option<Content>, dest: Option<&File>) -> Result<Script> {
        let mut request = self.client.request(30);
        let input = self.body()?.map(|text| text.into_bytes().into());
        let data = if self.remote_src
            && let Some(src) = &self.src
        {
            Some(expand_path(src))
        } else if upload.is_some() {
            Some("\"$pv_upload\"".to_owned())
        } else if input.is_some() {
            Some("-".to_owned())
        } else {
            None
        };
        match (self.method().as_str(), &data) {
            ("HEAD", _) => request.head_only(),
            ("POST", None) => request.argument("--data-binary ''"),
            ("GET", None) | ("POST", _) => {}
            (method, _) => request.set("request", method),
        }
        if let Some(data) = data {
            request.argument(&format!("--data-binary @{data} -H Expect:"));
        }
        if matches!(self.body_format, BodyFormat::Json) && !self.client.has_header("Content-Type") {
            request.set("header", "Content-Type: application/json");
        }
        if self.force {
            request.set("header", "Cache-Control: no-cache");
        }
        if let Some(socket) = &self.unix_socket {
            request.argument(&format!("--unix-socket {}", expand_path(socket)));
        }
        let mut text = request.script(self.follows()?, None);
        if self.method() != "HEAD" && (dest.is_none() || self.return_content) {
            text.push_str("pv_field body; cat \"$pv_body\"\n");
        }
        if let Some(dest) = dest {
            let save = dest.replace(
                Source::Remote("\"$pv_body\"".into()),
                WriteOptions::new(&self.access),
            )?;
            text.push_str(&format!(
                "if [ \"$pv_ok\" ]; then ({}\n) || exit; pv_field saved; fi",
                save.script.text()
            ));
        }
        Ok(match upload {
            Some(content) => receive(SCRATCH, content).followed_by(&format!("({text}\n)")),
            None => Script::new(text).input(input),
        })
    }
}

fn describe(response: Response, body: &str, url: String, return_content: bool) -> Map {
    let mut result: Map = response
        .headers
        .iter()
        .map(|(k, v)| (k.replace('-', "_"), v.as_str().into()))
        .collect();
    // The server must not set the task's own outcome, nor its facts.
    result.retain(|name, _| {
        !name.starts_with("ansible_")
            && !["changed", "failed", "skipped", "unreachable"].contains(&name.as_str())
    });
    let media = response
        .headers
        .get("content-type")
        .and_then(|value| value.split(';').next());
    if media.is_some_and(|media| media.trim().to_ascii_lowercase().ends_with("json"))
        && let Ok(json) = serde_json::from_str(body)
    {
        result.insert("json".into(), json);
    }
    if return_content {
        result.insert("content".into(), body.into());
    }
    if response.is_success() {
        let pairs: Vec<_> = response
            .cookies
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        result.insert("cookies_string".into(), pairs.join("; ").into());
        result.insert("cookies".into(), response.cookies.into_iter().collect());
    }
    let final_url = match response.url {
        Some(last) if response.redirected => last,
        _ => url,
    };
    result.insert("url".into(), final_url.into());
    result.insert("redirected".into(), response.redirected.into());
    result.insert("status".into(), response.status.into());
    result.insert("msg".into(), response.message.into());
    result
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
        self.follows()?;
        self.body()?;
        self.access.check()?;
        self.client.check()
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        let guards = Guards {
            creates: self.creates.clone(),
            removes: self.removes.clone(),
            chdir: None,
        };
        let mut observed = Observed {
            skip_reason: guards.observe(observer).await?,
            upload: None,
            dest: None,
        };
        if let Some(src) = &self.src
            && !self.remote_src
        {
            observed.upload = Some(local_content(
                observer,
                &observer.find_file("files", src)?,
                true,
            )?);
        }
        if let Some(dest) = &self.dest {
            let name = crate::host::files::http::file_name(&self.client.url);
            observed.dest = Some(
                Probe::new(dest)
                    .or_inside(&name)
                    .follow(true)
                    .on(observer)
                    .await?,
            );
        }
        Ok(observed)
    }

    fn plan(
        &self,
        Observed {
            skip_reason,
            upload,
            dest,
        }: Observed,
    ) -> Result<Plan> {
        if let Some(SkipReason { path, exists }) = skip_reason {
            let state = if exists { "exists" } else { "does not exist" };
            return Ok(Report::new()
                .with("stdout", format!("skipped, since '{path}' {state}"))
                .into());
        }
        let (script, mark) = Fields::prepare(self.script(upload, dest.as_ref())?);
        let step = Step::script(format!("request {}", self.client.shown_url()), script).action();
        let accepted = self.status_code.clone().unwrap_or(vec![200]);
        let url = self.client.url.clone();
        let return_content = self.return_content;
        let start = Instant::now();
        let change = Change::new(Report::new())
            .step(step)
            .finish(move |report, done| {
                let fields = Fields::parse(&last_output(done).stdout, &mark);
                let response = Response::read(&fields);
                let status = response.status;
                let message = response.message.clone();
                let body = fields.text("body").unwrap_or_default();
                let mut report = report
                    .with_all(describe(response, &body, url, return_content))
                    .with("elapsed", start.elapsed().as_secs())
                    .changed(fields.has("saved"));
                if let Some(file) = dest {
                    report = report.with("path", file.path);
                }
                if let Some(status) = status
                    && !accepted.contains(&status)
                {
                    report = report.fail(format!(
                        "Status code was {status} and not {accepted:?}: {message}"
                    ));
                }
                Ok(report)
            });
        Ok(change.into())
    }
}
