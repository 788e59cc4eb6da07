//! Template files: where they are found, their options and their `#jinja2:` header.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use minijinja::Value;

use super::compile::{self, Compiled, Syntax};
use super::error::{Fault, Res, fail};
use super::evaluation::{self, Evaluation, shown};
use super::scope::Overlay;
use super::{Scope, Var, Vars, runtime, work};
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

    let output = evaluation
        .in_scope(scope, || runtime::run(&template, &whole))
        .map_err(|fault| fault.within(&whole))?;
    // To Ansible, a template that puts out nothing is `None`, which gets no last newline back.
    if output.text.is_empty() && output.only.is_some_and(|value| value.is_none()) {
        return Ok(String::new());
    }
    let text = with_trailing_newlines(output.text, &template.text);
    Ok(options
        .newline
        .map_or_else(|| text.clone(), |newline| text.replace('\n', newline)))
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
