//! An HTTP request made from the target, by its `curl`, its Python or, for a plain download, its `wget`.

use indexmap::IndexMap;
use pvbook_converge::{Error, Json, Map, Result};
use pvbook_remote::quote;
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::access::CHATTR;
use super::encoding::Encoding;
use super::entry::Entry;
use super::{Fields, base_name, expand_path};
use crate::arguments::yes;

pub(crate) const REFUSED: &[(&str, &str)] = &[
    (
        "use_gssapi",
        "run `curl --negotiate` with the command module",
    ),
    ("attributes", CHATTR),
    ("attr", CHATTR),
];

/// What stands in for curl on a target that has Python.
const PYTHON_CLIENT: &str = include_str!("request.py");

/// As many as Python follows.
pub(crate) const MOST_REDIRECTS: usize = 10;

/// These never follow a redirect to another server.
const LOGIN_HEADERS: [&str; 2] = ["Authorization", "Cookie"];

/// Unpacks the body if the last of the replies says that it is gzipped. A damaged body fails the request.
const GUNZIP: &str = r#"if [ $pv_rc = 0 ] && [ -s "$pv_body" ] &&
grep -iE '^(HTTP|content-encoding:)' "$pv_tmp/head" | tail -n 1 | grep -qiE ': *gzip[[:space:]]*$'; then
gzip -dc <"$pv_body" >"$pv_tmp/plain" 2>"$pv_tmp/error"; pv_rc=$?; mv "$pv_tmp/plain" "$pv_body"; fi
"#;

/// The arguments that `uri` and `get_url` share.
#[derive(Clone, Deserialize, JsonSchema)]
pub(crate) struct Client {
    /// The address.
    pub url: String,
    /// Headers to send.
    #[serde(default)]
    pub headers: Map,
    /// The names of those `headers` that are not sent again after a redirect.
    #[serde(default)]
    unredirected_headers: Vec<String>,
    /// The user to log in as.
    #[schemars(extend("x-aliases" = ["user", "username"]))]
    url_username: Option<String>,
    /// That user's password.
    #[schemars(extend("x-aliases" = ["password"], "writeOnly" = true))]
    url_password: Option<String>,
    /// Send Basic credentials at once, without waiting to be asked.
    #[serde(default)]
    force_basic_auth: bool,
    /// Check the server's certificate.
    #[serde(default = "yes")]
    validate_certs: bool,
    /// A file of trusted certificates on the target.
    ca_path: Option<String>,
    /// A client certificate on the target.
    client_cert: Option<String>,
    /// Its key, if that is a separate file.
    client_key: Option<String>,
    /// The TLS ciphers to offer.
    #[serde(default)]
    ciphers: Vec<String>,
    /// Seconds of silence after which to give up: 10 for `get_url`, 30 for `uri`.
    pub timeout: Option<u32>,
    /// The User-Agent header, `ansible-httpget` by default.
    http_agent: Option<String>,
    /// Use the proxy that the target's environment names.
    #[serde(default = "yes")]
    use_proxy: bool,
    /// Use the credentials in `~/.netrc`, or in the file that `NETRC` names.
    #[serde(default = "yes")]
    use_netrc: bool,
    /// Unpack a reply with `Content-Encoding: gzip`, or with an encoding that `headers` asked for.
    #[serde(default = "yes")]
    decompress: bool,
}

/// A request's lines of curl configuration, which keep secrets out of the process list.
pub(crate) struct Request<'a> {
    client: &'a Client,
    configuration: String,
    arguments: String,
    timeout: u32,
    /// `wget` can do as well.
    plain: bool,
    /// The body is unpacked if the server sends it gzipped without being asked to, as object stores do.
    gunzips: bool,
    head_only: bool,
}

impl Client {
    /// With every default, for a module that only has a URL.
    pub fn plain(url: &str, validate_certs: bool) -> Result<Self> {
        serde_json::from_value(serde_json::json!({"url": url, "validate_certs": validate_certs}))
            .map_err(|error| Error::invalid(error.to_string()))
    }

    /// The same settings for another address.
    pub fn at(&self, url: &str) -> Result<Self> {
        let client = Self {
            url: url.to_owned(),
            ..self.clone()
        };
        client.check()?;
        Ok(client)
    }

    /// The request that `response` redirects to, if it does. A login stays with the server that it was meant for.
    pub fn redirected(&self, response: &Response) -> Option<Self> {
        if !matches!(response.status, Some(301..=303 | 307 | 308)) {
            return None;
        }
        let here = Url::parse(&self.url).ok()?;
        let there = here.join(response.headers.get("location")?).ok()?;
        // A server must not have the target read its own files.
        if !matches!(there.scheme(), "http" | "https") {
            return None;
        }
        let mut next = self.clone();
        for name in &self.unredirected_headers {
            next.remove_header(name);
        }
        if self.leaves_login_behind() {
            next.url_username = None;
        }
        if there.origin() != here.origin() {
            for name in LOGIN_HEADERS {
                next.remove_header(name);
            }
            next.url_username = None;
        } else if !response.cookies.is_empty() && !next.has_header("Cookie") {
            let cookies = response.cookies_string();
            next.headers.insert("Cookie".into(), cookies.into());
        }
        next.url = there.into();
        next.check().ok()?;
        Some(next)
    }

    /// Whether `unredirected_headers` names the header that `force_basic_auth` makes.
    fn leaves_login_behind(&self) -> bool {
        let is_login = |name: &String| name.eq_ignore_ascii_case("Authorization");
        self.force_basic_auth
            && self.url_username.is_some()
            && self.unredirected_headers.iter().any(is_login)
    }

    /// Whether the request has a header that must not follow a redirect, which curl cannot be told.
    pub fn leaves_header_behind(&self) -> bool {
        let mut names = self.unredirected_headers.iter();
        self.leaves_login_behind() || names.any(|name| self.has_header(name))
    }

    pub fn remove_header(&mut self, name: &str) {
        self.headers
            .retain(|key, _| !key.eq_ignore_ascii_case(name));
    }

    pub fn check(&self) -> Result<()> {
        let scheme = self
            .url
            .split_once(":/")
            .map(|(scheme, _)| scheme.to_ascii_lowercase());
        if !matches!(scheme.as_deref(), Some("http" | "https" | "ftp" | "file")) {
            return Err(Error::invalid(
                "url must start with http://, https://, ftp:// or file://",
            ));
        }
        match self
            .headers
            .iter()
            .find(|(name, value)| format!("{name}{}", plain_text(value)).contains(['\r', '\n']))
        {
            Some((name, _)) => Err(Error::invalid(format!(
                "the header {name:?} holds a line break"
            ))),
            None => Ok(()),
        }
    }

    pub fn has_header(&self, name: &str) -> bool {
        self.headers
            .keys()
            .any(|key| key.eq_ignore_ascii_case(name))
    }

    pub fn password(&self) -> Option<&str> {
        self.url_password.as_deref().filter(|text| !text.is_empty())
    }

    /// The URL without its credentials, for messages.
    pub fn shown_url(&self) -> String {
        without_login(&self.url)
    }

    pub fn request(&self, default_timeout: u32) -> Request<'_> {
        let timeout = self.timeout.unwrap_or(default_timeout);
        let mut request = Request {
            client: self,
            configuration: String::new(),
            arguments: String::new(),
            timeout,
            plain: true,
            gunzips: self.decompress && !self.has_header("Accept-Encoding"),
            head_only: false,
        };
        request.hint("url", &self.url);
        request.hint(
            "user-agent",
            self.http_agent.as_deref().unwrap_or("ansible-httpget"),
        );
        for name in ["connect-timeout", "speed-time"] {
            request.hint(name, &timeout.to_string());
        }
        let decompresses = self.decompress && self.has_header("Accept-Encoding");
        for (flag, on) in [
            // HTTP/2 has no reason phrase, such as `Not Found`, which playbooks look for in `msg`.
            ("http1.1", true),
            ("insecure", !self.validate_certs),
            ("netrc-optional", self.use_netrc),
            ("compressed", decompresses),
        ] {
            if on {
                request.configuration.push_str(&format!("{flag}\n"));
            }
        }
        if !self.has_header("Cookie") {
            // Has curl send the cookies that a redirect sets.
            request.hint("cookie", "");
        }
        if self.use_netrc {
            let named_file = r#" ${pv_netrc:+--netrc-file "$pv_netrc"}"#;
            request.arguments.push_str(named_file);
        }
        for (name, value) in &self.headers {
            let value = plain_text(value);
            // To curl, `Name:` removes a header and `Name;` sends an empty one.
            let header = if value.is_empty() {
                format!("{name};")
            } else {
                format!("{name}: {value}")
            };
            request.set("header", &header);
        }
        if let Some(user) = &self.url_username {
            request.set(
                "user",
                &format!(
                    "{user}:{}",
                    self.url_password.as_deref().unwrap_or_default()
                ),
            );
            request.argument(if self.force_basic_auth {
                "--basic"
            } else {
                "--basic --digest"
            });
        }
        if !self.use_proxy {
            request.set("noproxy", "*");
        }
        if !self.ciphers.is_empty() {
            request.set("ciphers", &self.ciphers.join(":"));
        }
        for (flag, path) in [
            ("cacert", &self.ca_path),
            ("cert", &self.client_cert),
            ("key", &self.client_key),
        ] {
            if let Some(path) = path {
                request.argument(&format!("--{flag} {}", expand_path(path)));
            }
        }
        request
    }
}

pub(crate) fn without_login(text: &str) -> String {
    match Url::parse(text) {
        Ok(mut url) if !url.username().is_empty() || url.password().is_some() => {
            let _ = (url.set_username(""), url.set_password(None));
            url.into()
        }
        _ => text.to_owned(),
    }
}

pub(crate) fn plain_text(value: &Json) -> String {
    match value {
        Json::String(text) => text.clone(),
        Json::Bool(flag) => if *flag { "True" } else { "False" }.to_owned(),
        other => other.to_string(),
    }
}

impl Request<'_> {
    /// An option that the request also works without.
    pub fn hint(&mut self, name: &str, value: &str) {
        let value = value
            .replace('\\', r"\\")
            .replace('"', "\\\"")
            .replace('\n', r"\n")
            .replace('\r', r"\r");
        self.configuration
            .push_str(&format!("{name} = \"{value}\"\n"));
    }

    /// Makes this a HEAD request.
    pub fn head_only(&mut self) {
        self.configuration.push_str("head\n");
        self.head_only = true;
        self.gunzips = false;
    }

    /// Asks for the body only if it is newer than `file`.
    pub fn only_if_newer_than(&mut self, file: &Entry) {
        let since = jiff::Timestamp::from_second(file.modified.seconds as i64).unwrap_or_default();
        let header = since.strftime("If-Modified-Since: %a, %d %b %Y %H:%M:%S GMT");
        self.hint("header", &header.to_string());
    }

    /// Asks for only the first byte of the body.
    pub fn first_byte_only(&mut self) {
        self.hint("range", "0-0");
        self.gunzips = false;
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.hint(name, value);
        self.plain = false;
    }

    /// Shell text to add to curl's command line.
    pub fn argument(&mut self, text: &str) {
        self.arguments.push_str(&format!(" {text}"));
        self.plain = false;
    }

    /// Shell text that makes the request, leaves the body in `"$pv_body"` and the HTTP status (or
    /// nothing) in `$pv_code`, and prints what [`Response::read`] needs. `$pv_ok` is set on success.
    /// Its scratch directory `"$pv_tmp"` goes when the script ends.
    pub fn script(&self, follow_redirects: bool, scratch: Option<&str>) -> String {
        let scratch = scratch.map_or("\"${TMPDIR:-/var/tmp}\"".to_owned(), expand_path);
        let Self {
            client,
            configuration,
            arguments,
            timeout,
            plain,
            gunzips,
            head_only,
        } = self;
        let spider = if *head_only { " --spider" } else { "" };
        let gunzip = if *gunzips { GUNZIP } else { "" };
        let insecure = if client.validate_certs {
            ""
        } else {
            " --no-check-certificate"
        };
        let wget = if *plain && follow_redirects && !client.url.contains('@') {
            format!(
                "elif command -v wget >/dev/null; then\n\
                 case $(wget --help 2>&1) in *-T*) t='-T {timeout}';; *) t=;; esac\n\
                 wget -q -S $t{insecure}{spider} -O \"$pv_body\" {} 2>\"$pv_tmp/error\"; pv_rc=$?\n\
                 sed -n 's/^  //p' \"$pv_tmp/error\" >\"$pv_tmp/head\"\n",
                quote(&client.url)
            )
        } else {
            String::new()
        };
        let location = if follow_redirects { " -L" } else { "" };
        let options = format!(
            "{location} -K \"$pv_tmp/config\"{arguments} -D \"$pv_tmp/head\" -o \"$pv_body\""
        );
        let python = quote(PYTHON_CLIENT);
        format!(
            "pv_tmp=$(mktemp -d {scratch}/pvbook-XXXXXX) || exit\n\
             trap 'rm -rf \"$pv_tmp\"' EXIT; trap 'exit 1' HUP INT TERM PIPE\n\
             pv_body=$pv_tmp/body; : >\"$pv_body\"; : >\"$pv_tmp/head\"\n\
             pv_netrc=; [ ! -f \"${{NETRC-}}\" ] || pv_netrc=$NETRC\n\
             printf %s {} >\"$pv_tmp/config\"\n\
             if command -v curl >/dev/null; then pv_field url\n\
             curl -q -sSg -w '%{{url_effective}}'{options} 2>\"$pv_tmp/error\"; pv_rc=$?\n\
             elif python3 -I -c 'import ssl, urllib.request' </dev/null 2>/dev/null; then pv_field url\n\
             python3 -I -c {python}{options} 2>\"$pv_tmp/error\"; pv_rc=$?\n\
             {wget}else echo 'this request needs curl or Python on the target' >&2; exit 1; fi\n\
             pv_code=$(sed -n 's/^HTTP[^ ]* \\([0-9]*\\).*/\\1/p' \"$pv_tmp/head\" | tail -n 1) pv_ok=\n\
             {gunzip}pv_field head; cat \"$pv_tmp/head\"\n\
             if [ $pv_rc != 0 ]; then pv_field error \"status $pv_rc: \"; cat \"$pv_tmp/error\"\n\
             else case $pv_code in 2??|'') pv_ok=1;; esac; fi\n",
            quote(configuration)
        )
    }
}

pub(crate) struct Response {
    /// `None` for a scheme without one, and -1 if there was no whole answer.
    pub status: Option<i64>,
    /// As Ansible words it: `OK (5 bytes)`, `HTTP Error 404: Not Found`, or why there was no answer.
    pub message: String,
    /// By lower-case name.
    pub headers: IndexMap<String, String>,
    pub cookies: IndexMap<String, String>,
    pub url: Option<String>,
    pub redirected: bool,
}

impl Response {
    pub fn read(fields: &Fields) -> Self {
        let mut status = None;
        let mut reason = String::new();
        let mut redirected = false;
        let (mut headers, mut cookies) = (IndexMap::<String, String>::new(), IndexMap::new());
        for line in fields.text("head").unwrap_or_default().lines() {
            if line.starts_with("HTTP/") {
                let mut words = line.trim().splitn(3, ' ').skip(1);
                redirected |= matches!(status, Some(300..400));
                status = words.next().and_then(|code| code.parse().ok());
                reason = words.next().unwrap_or_default().to_owned();
                headers.clear();
            } else if let Some((name, value)) = line.split_once(':') {
                let name = name.to_ascii_lowercase();
                let value = value.trim();
                let cookie = value
                    .split(';')
                    .next()
                    .and_then(|pair| pair.split_once('='));
                if name == "set-cookie"
                    && let Some((cookie_name, cookie_value)) = cookie
                {
                    cookies.insert(cookie_name.to_owned(), cookie_value.to_owned());
                }
                headers
                    .entry(name)
                    .and_modify(|old| *old = format!("{old}, {value}"))
                    .or_insert(value.to_owned());
            }
        }
        let message = match (status, fields.line("error")) {
            (Some(code @ 400..), _) | (Some(code @ 300..), None) => {
                format!("HTTP Error {code}: {reason}")
            }
            (_, Some(error)) => {
                status = Some(-1);
                format!("Request failed: {}", error.trim())
            }
            (_, None) => {
                format!(
                    "OK ({} bytes)",
                    headers
                        .get("content-length")
                        .map_or("unknown", String::as_str)
                )
            }
        };
        Self {
            status,
            message,
            headers,
            cookies,
            url: fields.text("url"),
            redirected,
        }
    }

    pub fn is_success(&self) -> bool {
        matches!(self.status, None | Some(200..300))
    }

    pub fn cookies_string(&self) -> String {
        let pair = |(name, value)| format!("{name}={value}");
        self.cookies.iter().map(pair).collect::<Vec<_>>().join("; ")
    }

    /// A parameter of a header, such as `charset` in `Content-Type: text/plain; charset=utf-8`.
    fn parameter(&self, header: &str, name: &str) -> Option<&str> {
        let parameters = self.headers.get(header)?.split(';');
        let mut pairs = parameters.filter_map(|part| part.trim().split_once('='));
        let (_, value) = pairs.find(|(key, _)| key.eq_ignore_ascii_case(name))?;
        Some(value.trim_matches('"'))
    }

    /// The body, read in the encoding that the server names.
    pub fn text(&self, body: &[u8]) -> String {
        let encoding = self
            .parameter("content-type", "charset")
            .and_then(|name| Encoding::named(name).ok())
            .filter(|encoding| *encoding != Encoding::Utf8);
        encoding
            .and_then(|encoding| encoding.decode(body))
            .unwrap_or_else(|| String::from_utf8_lossy(body).into_owned())
    }

    /// The name under which to save the answer to a request for `url`: the server's, or else the last address's.
    pub fn file_name(&self, url: &str) -> String {
        match self
            .parameter("content-disposition", "filename")
            .map(base_name)
        {
            None | Some("" | "." | "..") => file_name(self.url.as_deref().unwrap_or(url)),
            Some(name) => name.to_owned(),
        }
    }
}

/// The name that a download of `url` is saved under.
pub(crate) fn file_name(url: &str) -> String {
    let url = Url::parse(url).ok();
    let name = url
        .as_ref()
        .and_then(|url| url.path_segments()?.next_back());
    name.filter(|name| !name.is_empty())
        .unwrap_or("index.html")
        .to_owned()
}
