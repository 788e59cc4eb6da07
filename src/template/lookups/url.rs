//! The `url` lookup. Its errors never hold the URL or a header, as either may be a secret.

use std::path::PathBuf;
use std::time::Duration;

use http_auth::{PasswordClient, PasswordParams};
use minijinja::Value;
use pvbook_pve::{Trust, http_client, root_cause};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue, WWW_AUTHENTICATE};
use reqwest::{Client, Response, StatusCode};

use super::{as_lossy_text, refuse_if_simulated};
use crate::template::args::Args;
use crate::template::error::{Res, fail};
use crate::template::{file, python, work};

const MAX_BODY_BYTES: usize = 16 << 20;

struct Options {
    trust: Trust,
    timeout: Duration,
    use_proxy: bool,
    headers: HeaderMap,
    login: Option<Login>,
}

struct Login {
    username: String,
    password: String,
    /// Send it with the first request, and not only when the server asks.
    force_basic_auth: bool,
}

pub(super) fn lookup(mut args: Args) -> Res<Vec<Value>> {
    let split_lines = args.take("split_lines").flag(true)?;
    let options = Options::take(&mut args)?;
    let mut found = Vec::new();
    for term in args.rest()? {
        refuse_if_simulated("use the network")?;
        work::charge(10 * file::READ_COST)?;
        let body = options
            .fetch_blocking(&python::text(&term)?)
            .or_else(fail)?;
        work::charge_bytes(body.len())?;
        let text = as_lossy_text(body);
        if split_lines {
            found.extend(text.lines().map(Value::from));
        } else {
            found.push(text.into());
        }
    }
    Ok(found)
}

impl Options {
    fn take(args: &mut Args) -> Res<Self> {
        let Ok(seconds @ 1..) = u64::try_from(args.take("timeout").int_or(10)?) else {
            return fail("`timeout` is a number of seconds above 0");
        };
        let trust = Trust {
            validate_certs: args.take("validate_certs").flag(true)?,
            ca_file: args.take("ca_path").optional_str()?.map(PathBuf::from),
            ..Trust::default()
        };
        let mut headers = HeaderMap::new();
        if let Some(agent) = args.take("http_agent").optional_str()? {
            add_header(&mut headers, "User-Agent", agent)?;
        }
        if let Some(given) = args.take("headers").optional()? {
            for (name, value) in python::pairs(given)? {
                add_header(&mut headers, &python::text(&name)?, &python::text(&value)?)?;
            }
        }
        let force_basic_auth = args.take("force_basic_auth").flag(false)?;
        let mut login = None;
        if let Some(username) = args.take("username").optional_str()? {
            let password = args.take("password").str_or("")?.to_owned();
            login = Some(Login {
                username: username.to_owned(),
                password,
                force_basic_auth,
            });
        }
        let use_proxy = args.take("use_proxy").flag(true)?;
        Ok(Self {
            trust,
            timeout: Duration::from_secs(seconds),
            use_proxy,
            headers,
            login,
        })
    }

    /// A template is rendered inside the engine's runtime, which cannot be entered again, so the request gets a
    /// thread and a runtime of its own.
    fn fetch_blocking(&self, url: &str) -> Result<Vec<u8>, String> {
        let fetch = || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build();
            runtime
                .map_err(|error| format!("cannot start the request: {error}"))?
                .block_on(self.fetch(url))
        };
        std::thread::scope(|scope| scope.spawn(fetch).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    async fn fetch(&self, url: &str) -> Result<Vec<u8>, String> {
        let mut builder = http_client(&self.trust)
            .map_err(|invalid| invalid.0)?
            .timeout(self.timeout);
        if !self.use_proxy {
            builder = builder.no_proxy();
        }
        let client = builder.build().map_err(|error| root_cause(&error))?;
        let mut response = self
            .get(&client, url)
            .await
            .map_err(|error| root_cause(&error))?;
        if !response.status().is_success() {
            return Err(format!("the server answered {}", response.status()));
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| root_cause(&error))? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_BODY_BYTES {
                return Err(format!("the reply is over {} MiB", MAX_BODY_BYTES >> 20));
            }
        }
        Ok(body)
    }

    async fn get(&self, client: &Client, url: &str) -> reqwest::Result<Response> {
        let mut request = client.get(url).headers(self.headers.clone());
        if let Some(login) = self.login.as_ref().filter(|login| login.force_basic_auth) {
            request = request.basic_auth(&login.username, Some(&login.password));
        }
        let request = request.build()?;
        let origin = request.url().origin();
        let response = client.execute(request).await?;
        // The login is not for another server that a redirect has led to.
        if response.status() == StatusCode::UNAUTHORIZED
            && response.url().origin() == origin
            && let Some(answer) = self
                .login
                .as_ref()
                .and_then(|login| login.answer(&response))
        {
            let request = client
                .get(response.url().clone())
                .headers(self.headers.clone());
            return request.header(AUTHORIZATION, answer).send().await;
        }
        Ok(response)
    }
}

impl Login {
    /// The `Authorization` header for a server that asks for Basic or Digest authentication.
    fn answer(&self, refusal: &Response) -> Option<String> {
        let mut challenges = PasswordClient::builder();
        for header in refusal.headers().get_all(WWW_AUTHENTICATE) {
            challenges = challenges.challenges(header.to_str().ok()?);
        }
        let uri = &refusal.url()[url::Position::BeforePath..url::Position::AfterQuery];
        let username = self.username.as_str();
        let password = self.password.as_str();
        let request = PasswordParams {
            username,
            password,
            uri,
            method: "GET",
            body: Some(&[]),
        };
        challenges.build().ok()?.respond(&request).ok()
    }
}

fn add_header(headers: &mut HeaderMap, name: &str, value: &str) -> Res<()> {
    let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) else {
        return fail("a header's name or value holds a character that HTTP does not allow");
    };
    headers.insert(name, value);
    Ok(())
}
