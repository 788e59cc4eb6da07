//! A user's own module: an executable that is given its arguments in a file, and prints JSON.

use std::path::{Path, PathBuf};

use pvbook_converge::{
    Change, Diff, Error, Json, Map, Module, Observer, Plan, Report, Result, Spec, Step,
};
use pvbook_remote::{Attributes, Output, Script, lines_of, quote};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::script::SCRATCH;
use crate::host::files::http::plain_text;
use crate::host::files::last_output;
use crate::host::files::{normalized, runnable};

static SPEC: Spec = Spec::host::<Library>("library");

const INLINE_ARGUMENTS: &str = "<<INCLUDE_ANSIBLE_MODULE_JSON_ARGS>>";

/// The module and arguments that run the executable at `path`.
pub fn library(path: &Path, name: &str, args: Map) -> (&'static Spec, Map) {
    (
        &SPEC,
        as_map(&Library {
            path: path.to_owned(),
            name: name.to_owned(),
            args: args.into(),
        }),
    )
}

/// Whether a module in `library/` is written against Ansible's Python code, so that only Ansible can run it.
pub fn needs_ansible(path: &Path) -> bool {
    let source = normalized(&std::fs::read(path).unwrap_or_default());
    let imports = |line: &str| {
        ["from ansible", "import ansible"]
            .iter()
            .any(|start| line.trim_start().starts_with(start))
    };
    source
        .lines()
        .any(|line| imports(line) && line.contains("module_utils"))
}

pub(super) fn as_map(arguments: &impl Serialize) -> Map {
    match serde_json::to_value(arguments) {
        Ok(Json::Object(map)) => map,
        _ => Map::new(),
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Library {
    path: PathBuf,
    name: String,
    args: Json,
}

enum Observed {
    ToRun(Script),
    Checked(Output),
    Unforeseeable,
}

/// Turns the JSON result of a `library/` module, or of one that Ansible ran, into a report.
pub(super) fn report_from_result(mut result: Map) -> Report {
    let diffs = result.get("diff").cloned().unwrap_or_default();
    let mut take = |key: &str| result.shift_remove(key).unwrap_or_default();
    let list = |value: Json| value.as_array().cloned().unwrap_or_else(|| vec![value]);
    let changed = take("changed");
    let failed = take("failed");
    let warnings = list(take("warnings"));
    let diffs = list(diffs);
    let is_true = |value: &Json| {
        matches!(
            plain_text(value).to_lowercase().as_str(),
            "true" | "yes" | "1"
        )
    };
    let failed = is_true(&failed)
        || (failed.is_null()
            && result
                .get("rc")
                .and_then(Json::as_i64)
                .is_some_and(|rc| rc != 0));
    result.retain(|key, _| !key.starts_with("_ansible") && key != "exception");
    for stream in ["stdout", "stderr"] {
        if let Some(lines) = result.get(stream).and_then(Json::as_str).map(lines_of) {
            result
                .entry(format!("{stream}_lines"))
                .or_insert(lines.into());
        }
    }
    let message = result
        .get("msg")
        .map_or("the module failed".to_owned(), plain_text);
    let warnings = warnings.iter().filter_map(Json::as_str).map(str::to_owned);
    // Ansible's modules give the mode of the file that they worked on.
    let mode = result
        .get("mode")
        .and_then(Json::as_str)
        .and_then(|mode| u32::from_str_radix(mode, 8).ok());
    let report = Report::new()
        .with_all(result)
        .changed(is_true(&changed))
        .warn_all(warnings);
    let diff = |diff: &Json| {
        let side = |name| {
            diff.get(name).map(|side: &Json| {
                side.as_str()
                    .map_or_else(|| format!("{side:#}\n"), str::to_owned)
            })
        };
        let header = diff
            .get("after_header")
            .and_then(Json::as_str)
            .unwrap_or("state");
        // `prepared` is a module's own account of its change.
        let after = side("after").or_else(|| side("prepared"));
        let diff = Diff::text(header, side("before"), after).with_file_mode(mode.unwrap_or(0o644));
        (diff.before != diff.after).then_some(diff)
    };
    let report = report.with_diffs(diffs.iter().filter_map(diff).collect());
    if failed { report.fail(message) } else { report }
}

/// The JSON object in a module's output, which may have other lines around it.
fn parse(name: &str, output: &Output) -> Result<Map> {
    let text = output.stdout_text();
    let start = if text.trim_start().starts_with('{') {
        Some(0)
    } else {
        text.find("\n{")
    };
    let first = start.and_then(|start| {
        serde_json::Deserializer::from_str(&text[start..])
            .into_iter()
            .next()?
            .ok()
    });
    first.ok_or_else(|| {
        Error::failed(format!(
            "the module {name} printed no JSON object: {}",
            output.complaint()
        ))
        .with("rc", output.status)
        .with("module_stdout", text.as_str())
        .with("module_stderr", output.stderr_text())
    })
}

impl Library {
    fn script(&self, observer: &Observer, program: Vec<u8>) -> Script {
        let mut args = self.args.as_object().cloned().unwrap_or_default();
        args.insert("_ansible_check_mode".into(), observer.check_mode().into());
        args.insert("_ansible_diff".into(), observer.wants_diff().into());
        args.insert("_ansible_module_name".into(), self.name.as_str().into());
        let json = Json::from(args.clone()).to_string();
        let pairs = || {
            args.iter()
                .map(|(name, value)| format!("{}={} ", quote(name), quote(&plain_text(value))))
                .collect()
        };
        // As in Ansible, a script gets `name=value` words unless it asks for JSON.
        let (program, arguments) = match String::from_utf8(program) {
            Ok(text) if text.contains(INLINE_ARGUMENTS) => {
                (text.replace(INLINE_ARGUMENTS, &json).into_bytes(), json)
            }
            Ok(text) if !text.contains("WANT_JSON") && !text.contains('\0') => {
                (text.into_bytes(), pairs())
            }
            Ok(text) => (text.into_bytes(), json),
            Err(binary) => (binary.into_bytes(), json),
        };
        let executable = Attributes {
            mode: Some("700".into()),
            ..Attributes::default()
        };
        Script::write_file("module", program, &executable)
            .preceded_by(&format!("{SCRATCH}(cd \"$pv_tmp\" || exit"))
            .followed_by(&format!(
                ") || exit\nprintf %s {} >\"$pv_tmp/args\" || exit\n\"$pv_tmp/module\" \"$pv_tmp/args\"",
                quote(&arguments)
            ))
            .may_start_daemons()
    }
}

impl Module for Library {
    type Observed = Observed;

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        if needs_ansible(&self.path) {
            return Err(Error::invalid(format!(
                "{} imports Ansible's module_utils",
                self.path.display()
            ))
            .help("pass --ansible-fallback to have Ansible run it"));
        }
        let program = runnable(&observer.file_contents(&self.path)?);
        if !observer.check_mode() {
            return Ok(Observed::ToRun(self.script(observer, program)));
        }
        // A module that never mentions check mode would do its work for real.
        if !String::from_utf8_lossy(&program).contains("_ansible_check_mode") {
            return Ok(Observed::Unforeseeable);
        }
        observer
            .read(&self.script(observer, program))
            .await
            .map(Observed::Checked)
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        let name = self.name.clone();
        let change = |script| {
            Change::new(Report::new()).step(Step::script(&self.name, script).action().any_status())
        };
        Ok(match observed {
            Observed::Checked(output) => report_from_result(parse(&name, &output)?).into(),
            Observed::Unforeseeable => change(Script::new("")).unforeseeable().into(),
            Observed::ToRun(script) => {
                Plan::from(change(script).finish(move |_, done| {
                    Ok(report_from_result(parse(&name, &last_output(done))?))
                }))
            }
        })
    }
}
