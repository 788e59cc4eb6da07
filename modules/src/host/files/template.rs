use std::path::Path;

use pvbook_converge::{Error, Json, Map, Module, Observer, Plan, Result, Spec};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::File;
use super::access::REFUSED;
use super::encoding::{BYTE_ORDER_MARK, Encoding};
use super::install::{Destination, Payload};
use super::path::base_name;
use super::privacy::Privacy;

pub(super) static SPEC: Spec = Spec::host::<Template>("template")
    .refuses(REFUSED)
    .example("- template:\n    src: nginx.conf.j2\n    dest: /etc/nginx/nginx.conf\n    validate: nginx -t -c %s\n")
    .returns(super::copy::RETURNS);

/// Renders a Jinja template and writes it on the target, atomically.
#[derive(Deserialize, JsonSchema)]
struct Template {
    /// The template, looked for in `templates/`.
    src: String,
    /// The file's encoding, such as `windows-1252` or `utf-16`. The default is `utf-8`, and `utf-8-sig` adds
    /// a byte-order mark.
    output_encoding: Option<String>,
    /// Only `false` is supported: a template is always on the control machine.
    #[serde(default)]
    remote_src: bool,
    #[serde(flatten)]
    syntax: Syntax,
    #[serde(flatten)]
    destination: Destination,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Syntax {
    /// Remove the line break after a block tag. On by default.
    trim_blocks: Option<bool>,
    /// Remove the blanks before a block tag.
    lstrip_blocks: Option<bool>,
    /// The line break: `\n` (the default), `\r` or `\r\n`.
    newline_sequence: Option<String>,
    /// In place of `{%`.
    block_start_string: Option<String>,
    /// In place of `%}`.
    block_end_string: Option<String>,
    /// In place of `{{`.
    variable_start_string: Option<String>,
    /// In place of `}}`.
    variable_end_string: Option<String>,
    /// In place of `{#`.
    comment_start_string: Option<String>,
    /// In place of `#}`.
    comment_end_string: Option<String>,
}

impl Template {
    fn encoding(&self) -> &str {
        match self.output_encoding.as_deref() {
            None | Some("") => "utf-8",
            Some(name) => name,
        }
    }
}

impl Syntax {
    /// The line break, which a task may also spell with backslashes.
    fn newline(&self) -> Option<String> {
        self.newline_sequence
            .as_ref()
            .map(|text| text.replace("\\n", "\n").replace("\\r", "\r"))
    }

    fn render(&self, observer: &Observer, template: &Path, src: &str, dest: &str) -> Result<Json> {
        let mut options = serde_json::json!(self)
            .as_object()
            .cloned()
            .unwrap_or_default();
        options.insert("newline_sequence".into(), self.newline().into());
        options.insert("src".into(), src.into());
        options.insert("dest".into(), dest.into());
        options.retain(|_, value| !value.is_null());
        observer.pin("rendered", || {
            observer.render_template(template, &options).map(Json::from)
        })
    }
}

/// If `module` is this one: the arguments of a `copy` that writes the rendered text.
pub(crate) fn template_as_copy(
    observer: &Observer,
    module: &str,
    args: &Map,
) -> Result<Option<Map>> {
    if !SPEC.answers_to(module) {
        return Ok(None);
    }
    let mut known = args.clone();
    known.retain(|name, _| SPEC.param(name).is_some());
    let template: Template = SPEC.parse(known)?;
    if template.output_encoding.is_some() {
        let problem = "a template with `output_encoding` cannot be left to Ansible";
        return Err(Error::failed(problem).at("output_encoding"));
    }
    let path = observer.find_file("templates", &template.src)?;
    let syntax = serde_json::json!(template.syntax);
    let mut copy = args.clone();
    copy.retain(|name, _| name != "src" && syntax.get(name).is_none());
    let dest = &template.destination.dest;
    copy.insert(
        "content".into(),
        template
            .syntax
            .render(observer, &path, &template.src, dest)?,
    );
    Ok(Some(copy))
}

impl Module for Template {
    type Observed = (File, Payload);

    fn check(&self) -> Result<()> {
        if self.remote_src {
            let error = Error::invalid("a template cannot be on the target");
            return Err(error.help("`fetch` it first").at("remote_src"));
        }
        if !matches!(
            self.syntax.newline().as_deref(),
            None | Some("\n" | "\r" | "\r\n")
        ) {
            return Err(Error::invalid(r"newline_sequence must be \n, \r or \r\n"));
        }
        Encoding::named(self.encoding())?;
        self.destination.check()
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let path = observer.find_file("templates", &self.src)?;
        let text = self
            .syntax
            .render(observer, &path, &self.src, &self.destination.dest)?;
        let mut output = String::new();
        if Encoding::name_implies_mark(self.encoding()) {
            output.push(BYTE_ORDER_MARK);
        }
        output.push_str(text.as_str().unwrap_or_default());
        let bytes = Encoding::named(self.encoding())?.encode(&output)?;
        let mut payload = Payload::of_bytes(&bytes).made_from(observer, &path, true)?;
        if observer.holds_vault_value(&output) {
            payload.privacy = Privacy::of_vault();
        }
        let file = self
            .destination
            .observe(observer, base_name(&self.src), &payload)
            .await?;
        Ok((file, payload))
    }

    fn plan(&self, (file, payload): Self::Observed) -> Result<Plan> {
        self.destination.plan(file, &payload, None)
    }
}
