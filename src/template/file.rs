//! Template files: where they are found, their options and their `#jinja2:` header.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use minijinja::Value;
use minijinja::value::ValueKind;

use super::compile::{self, Compiled, Syntax};
use super::error::{Fault, Res, fail};
use super::evaluation::{self, Evaluation, shown};
use super::scope::Overlay;
use super::{Scope, Var, Vars, provenance, runtime, work};
use crate::paths::expand_user;
use crate::source::{self, Diagnostic, Span};

/// What reading a file costs, in units of work.
pub(super) const READ_COST: usize = 400;

const DELIMITERS: [&str; 6] = [
    "block_start_string",
    "block_end_string",
    "variable_start_string",
    "variable_end_string",
    "comment_start_string",
    "comment_end_string",
];

/// The options of the `template` module and lookup.
#[derive(Clone, Debug, Default)]
pub struct FileOptions {
    syntax: Syntax,
    newline: Option<&'static str>,
    /// More variables for this file alone, such as `template_destpath`.
    pub vars: Vars,
}

impl FileOptions {
    /// Sets an option by its name in Ansible, such as `trim_blocks` or `variable_start_string`.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), Diagnostic> {
        let flag = || {
            pvbook_converge::boolean(value).ok_or_else(|| {
                Diagnostic::new(format!(
                    "the template option `{name}` must be true or false"
                ))
            })
        };
        match name {
            "trim_blocks" => self.syntax.trim_blocks = flag()?,
            "lstrip_blocks" => self.syntax.lstrip_blocks = flag()?,
            // Ansible puts a file's last newline back whatever this says.
            "keep_trailing_newline" => {
                flag()?;
            }
            "line_statement_prefix" => self.syntax.line_statement_prefix = Some(value.into()),
            "line_comment_prefix" => self.syntax.line_comment_prefix = Some(value.into()),
            "newline_sequence" => {
                self.newline = Some(match value {
                    "\n" | "\\n" => "\n",
                    "\r" | "\\r" => "\r",
                    "\r\n" | "\\r\\n" => "\r\n",
                    _ => {
                        return Err(Diagnostic::new(
                            "`newline_sequence` must be \\n, \\r or \\r\\n",
                        ));
                    }
                });
            }
            _ => {
                match DELIMITERS
                    .iter()
                    .zip(&mut self.syntax.delimiters)
                    .find(|(known, _)| **known == name)
                {
                    Some((_, delimiter)) => *delimiter = value.into(),
                    None => {
                        let known = DELIMITERS.iter().chain(&[
                            "trim_blocks",
                            "lstrip_blocks",
                            "newline_sequence",
                        ]);
                        return Err(Diagnostic::new(format!("unknown template option `{name}`"))
                            .suggest(name, known));
                    }
                }
            }
        }
        Ok(())
    }

    /// Applies a first line such as `#jinja2: trim_blocks: False`, and gives its length.
    fn read_header(&mut self, text: &str) -> Res<usize> {
        let Some(rest) = text.strip_prefix("#jinja2:") else {
            return Ok(0);
        };
        let Some((line, body)) = rest.split_once('\n') else {
            return fail("a `#jinja2:` header must end its line");
        };
        for pair in line.split(',').filter(|pair| !pair.trim().is_empty()) {
            let Some((name, value)) = pair.split_once(':') else {
                return fail("a `#jinja2:` header holds `name: value` pairs, with commas between");
            };
            self.set(name.trim(), value.trim().trim_matches(['"', '\'']))?;
        }
        Ok(text.len() - body.len())
    }
}

/// Compiles a file with the default options and its own header.
pub(super) fn compile_default(source: &std::sync::Arc<source::Source>) -> Res<Rc<Compiled>> {
    let mut options = FileOptions::default();
    let start = options.read_header(source.text())?;
    compile::file(source, start, options.syntax)
}

pub(super) fn render(evaluation: &Evaluation, path: &Path, options: &FileOptions) -> Res<String> {
    Ok(run(evaluation, path, options)?.text)
}

/// As [`render`], but a file that puts out nothing except one dict, list, number or boolean gives that value.
pub(super) fn evaluate(evaluation: &Evaluation, path: &Path, options: &FileOptions) -> Res {
    let output = run(evaluation, path, options)?;
    let keeps_type = |value: &Value| {
        matches!(
            value.kind(),
            ValueKind::Map
                | ValueKind::Seq
                | ValueKind::Iterable
                | ValueKind::Number
                | ValueKind::Bool
        )
    };
    let Some(value) = output.only.filter(keeps_type) else {
        return Ok(output.text.into());
    };
    if evaluation.read_secret_template.get() {
        provenance::note_vault_value(&value);
    }
    Ok(value)
}

fn run(evaluation: &Evaluation, path: &Path, options: &FileOptions) -> Res<runtime::Output> {
    let source = read(evaluation, path)?;
    let whole = Span::whole(&source);
    let mut options = options.clone();
    let start = options
        .read_header(source.text())
        .map_err(|fault| fault.within(&whole))?;
    let template = compile::file(&source, start, options.syntax)?;

    let under = evaluation.scope(evaluation.scope_id())?;
    let full = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let mut vars = options.vars;
    let mut offer = |name: &str, value: Value| {
        vars.entry(name.into()).or_insert(Var::Data(value));
    };
    offer("template_path", path.to_string_lossy().as_ref().into());
    offer("template_fullpath", full.to_string_lossy().as_ref().into());
    offer(
        "template_host",
        rustix::system::uname()
            .nodename()
            .to_string_lossy()
            .as_ref()
            .into(),
    );
    offer("template_destpath", Value::from(()));
    if let Ok(metadata) = path.metadata() {
        offer("template_uid", user_name(metadata.uid()));
        if let Some(time) = metadata
            .modified()
            .ok()
            .and_then(super::python::time::local)
        {
            offer("template_mtime", time);
        }
    }
    offer("template_run_date", super::python::time::now(false));
    if evaluation
        .var(evaluation.scope_id(), "ansible_managed")?
        .is_none()
    {
        offer("ansible_managed", "Ansible managed".into());
    }
    let scope = evaluation.add_scope(Rc::new(Overlay {
        vars,
        folder: full.parent().map(Into::into),
        under,
    }));

    let mut output = evaluation
        .in_scope(scope, || runtime::run(&template, &whole))
        .map_err(|fault| fault.within(&whole))?;
    // To Ansible, a template that puts out nothing is `None`, which gets no last newline back.
    if output.text.is_empty() && output.only.as_ref().is_some_and(Value::is_none) {
        return Ok(output);
    }
    output.text = with_trailing_newlines(output.text, &template.text);
    if let Some(newline) = options.newline {
        output.text = output.text.replace('\n', newline);
    }
    Ok(output)
}

/// The user's name in `/etc/passwd`, or else the number.
fn user_name(uid: u32) -> Value {
    static USERS: std::sync::OnceLock<String> = std::sync::OnceLock::new();
    let users = USERS.get_or_init(|| std::fs::read_to_string("/etc/passwd").unwrap_or_default());
    for line in users.lines() {
        let mut columns = line.split(':');
        if let (Some(name), Some(number)) = (columns.next(), columns.nth(1))
            && number.parse() == Ok(uid)
        {
            return name.into();
        }
    }
    uid.into()
}

fn read(evaluation: &Evaluation, path: &Path) -> Res<std::sync::Arc<source::Source>> {
    let source = source::read(path)?;
    work::charge(READ_COST)?;
    work::charge_bytes(source.text().len())?;
    if source.is_secret() {
        evaluation.read_secret.set(true);
        evaluation.read_secret_template.set(true);
    }
    Ok(source)
}

/// Jinja drops a last newline and `trim_blocks` may take another; Ansible puts them back.
pub(super) fn with_trailing_newlines(mut result: String, template: &str) -> String {
    let count = |text: &str| text.len() - text.trim_end_matches('\n').len();
    result.push_str(&"\n".repeat(count(template).saturating_sub(count(&result))));
    result
}

pub(super) fn include(name: &str, syntax: &Syntax) -> Res<Option<Rc<Compiled>>> {
    let Some(path) = find("templates", name)?.filter(|path| path.is_file()) else {
        return Ok(None);
    };
    compile::file(&read(&*evaluation::current()?, &path)?, 0, syntax.clone()).map(Some)
}

/// Looks in the running template's scope.
pub(super) fn find(folder: &str, name: &str) -> Res<Option<PathBuf>> {
    work::charge(READ_COST)?;
    Ok(find_file(&running_scope()?, folder, name))
}

pub(super) fn running_scope() -> Res<Rc<dyn Scope>> {
    let evaluation = evaluation::current()?;
    evaluation.scope(evaluation.scope_id())
}

pub(super) fn not_found(folder: &str, name: &Value) -> Fault {
    let places = running_scope()
        .map(|scope| places(&scope, folder))
        .unwrap_or_default();
    let places: Vec<String> = places
        .iter()
        .map(|place| place.display().to_string())
        .collect();
    Diagnostic::new(format!("cannot find the file {}", shown(name)))
        .cause(format!(
            "a relative name is looked for in {}",
            places.join(", ")
        ))
        .into()
}

/// Each folder of the search path, after its `files` or `templates` subfolder.
pub(super) fn places(scope: &Rc<dyn Scope>, folder: &str) -> Vec<PathBuf> {
    let mut bases = scope.search_path();
    if bases.is_empty() {
        bases.push(".".into());
    }
    let all = bases.into_iter().flat_map(|base| [base.join(folder), base]);
    all.collect::<indexmap::IndexSet<_>>().into_iter().collect()
}

/// Finds a file as Ansible does. `folder` is `files`, `templates` or `vars`.
pub fn find_file(scope: &Rc<dyn Scope>, folder: &str, name: &str) -> Option<PathBuf> {
    let name = expand_user(name);
    let found = places(scope, folder)
        .into_iter()
        .map(|place| place.join(&name))
        .find(|path| path.exists())?;
    std::path::absolute(found).ok()
}
