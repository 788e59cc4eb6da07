//! Asking a target's administration tools, in one round trip.

use pvbook_converge::{Error, Observer, Result, Step};
use pvbook_remote::Script;

use crate::host::files::http::{Client, Response};
use crate::host::files::{Fields, File, Probe};

/// Under `su` the `sbin` directories are not on the path, and a translated answer cannot be parsed.
const PRELUDE: &str = r#"export PATH="$PATH:/usr/local/sbin:/usr/sbin:/sbin" LC_ALL=C.UTF-8 LANGUAGE=
pv_has() { command -v "$1" >/dev/null; }
pv_need() { pv_has "$1" || { printf 'the target has no `%s`%s\n' "$1" "${2:+: $2}" >&2; exit 1; }; }
"#;

pub(crate) fn script(text: &str) -> Script {
    Script::new(format!("{PRELUDE}{text}"))
}

/// The fields that a query's script printed with `pv_field`.
pub(crate) struct Answer {
    pub fields: Fields,
    machine: String,
    /// In check mode, the target does not show what earlier tasks would have changed.
    pub check_mode: bool,
    /// The whole run is in check mode, and not only this task.
    is_dry_run: bool,
}

/// Runs shell text that changes nothing. Only an explicit `exit` fails the task.
pub(crate) async fn query(observer: &Observer, text: &str) -> Result<Answer> {
    Ok(Answer::new(
        observer,
        Fields::read(observer, script(text).followed_by("true")).await?,
    ))
}

/// As [`query`], in the same round trip as reading a file. The text finds the file's path in `$f`.
pub(crate) async fn query_with_file(
    observer: &Observer,
    path: &str,
    text: &str,
) -> Result<(File, Answer)> {
    let mut file = Probe::new(path)
        .follow(true)
        .content()
        .also(PRELUDE)
        .also(text)
        .on(observer)
        .await?;
    let answer = Answer::new(observer, std::mem::take(&mut file.fields));
    Ok((file, answer))
}

impl Answer {
    pub fn new(observer: &Observer, fields: Fields) -> Self {
        let check_mode = observer.check_mode();
        Self {
            fields,
            machine: observer.target_host().to_owned(),
            check_mode,
            is_dry_run: check_mode
                && (observer.is_preflight()
                    || observer.is_set("ansible_check_mode").unwrap_or(true)),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.fields.has(name)
    }

    /// A field without its final line break; empty if there is none.
    pub fn get(&self, name: &str) -> String {
        self.fields.line(name).unwrap_or_default()
    }

    /// Something that the task needs is not there. In a dry run an earlier task may be what makes it. In a real
    /// one it is a failure, which roles look for with `check_mode: true`.
    pub fn missing(&self, message: impl Into<String>) -> Error {
        if self.is_dry_run {
            Error::undetermined(message)
        } else {
            Error::failed(message)
        }
    }

    /// Hosts that delegate to one machine take turns at its `resource`.
    pub fn step(&self, resource: &str, label: impl Into<String>, script: Script) -> Step {
        Step::script(label, script).exclusive(format!("{resource} on {}", self.machine))
    }
}

/// A small document, fetched by the target.
pub(crate) async fn download(
    observer: &Observer,
    url: &str,
    validate_certs: bool,
) -> Result<Vec<u8>> {
    let client = Client::plain(url, validate_certs)?;
    client.check()?;
    let text = client.request(30).script(true, None)
        + "[ -z \"$pv_ok\" ] || { pv_field body; cat \"$pv_body\"; }";
    let mut fields = query(observer, &text).await?.fields;
    fields.take("body").ok_or_else(|| {
        Error::failed(format!(
            "cannot fetch {}: {}",
            client.shown_url(),
            Response::read(&fields).message
        ))
    })
}
