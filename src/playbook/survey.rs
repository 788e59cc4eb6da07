//! Who would run each task, for `validate --report`.

use std::path::PathBuf;

use indexmap::{IndexMap, IndexSet};

use super::args::Call;
use super::catalog::Found;
use super::paths::folder_of;
use super::walk::Walk;
use super::{Action, Context, External, Include, Loader};
use crate::source::Span;
use crate::template;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Support {
    Native,
    Fallback,
    Refused,
}

#[derive(Clone)]
pub struct SurveyedTask {
    pub span: Span,
    /// Without its collection, unless pvbook lacks it.
    pub module: String,
    pub support: Support,
}

#[derive(Clone, Default)]
pub struct Survey {
    /// Each task that has been loaded, by its place.
    pub tasks: IndexMap<String, SurveyedTask>,
    /// The places of the includes whose tasks are known only in a run.
    pub unread_includes: IndexSet<String>,
}

/// The counts before a task was read, which show afterwards what it has met.
#[derive(Clone, Copy)]
pub(super) struct Tally {
    errors: usize,
    needs_of_ansible: usize,
}

impl Loader {
    pub fn survey(&self) -> Survey {
        self.surveyed.borrow().clone()
    }
}

impl Walk<'_> {
    pub(super) fn tally(&self) -> Tally {
        Tally {
            errors: self.error_count,
            needs_of_ansible: self.unsupported_arguments + template::uses_of_ansible(),
        }
    }

    pub(super) fn survey(
        &self,
        span: &Span,
        call: Option<&Call>,
        action: Option<&Action>,
        before: Tally,
    ) {
        if !self.loader.options.surveys {
            return;
        }
        let now = self.tally();
        let is_external = matches!(action, Some(Action::External(External::Ansible, _)));
        let support = if now.errors > before.errors {
            Support::Refused
        } else if is_external || now.needs_of_ansible > before.needs_of_ansible {
            Support::Fallback
        } else {
            Support::Native
        };
        let module = match call.map(|call| (&call.found, &call.name)) {
            Some((Found::Spec(spec), _)) => spec.name.to_owned(),
            Some((Found::Directive(directive), _)) => directive.name.to_owned(),
            Some((_, name)) => name.to_string(),
            None => "(none)".to_owned(),
        };
        let task = SurveyedTask {
            span: span.clone(),
            module,
            support,
        };
        let mut surveyed = self.loader.surveyed.borrow_mut();
        surveyed.tasks.entry(span.to_string()).or_insert(task);
    }
}

/// The task files that an include with a templated name may mean, as `setup-{{ ansible_os_family }}.yml` may mean
/// `setup-Debian.yml`. They are sought beside the including file and in its role's `tasks`.
pub(super) fn possible_files(include: &Include, context: &Context) -> Vec<PathBuf> {
    let Some(mut name) = include.target.text().filter(|_| include.role.is_none()) else {
        return Vec::new();
    };
    let role = context.role.as_ref().map(|role| role.path.to_path_buf());
    let mut folders = vec![folder_of(include.target.span().path())];
    folders.extend(role.iter().map(|role| role.join("tasks")));
    if let Some((first, rest)) = name.split_once("}}/")
        && first.strip_prefix("{{").map(str::trim) == Some("role_path")
    {
        (name, folders) = (rest, Vec::from_iter(role));
    }
    let mut pattern = String::new();
    for (index, piece) in name.split("{{").enumerate() {
        let plain = match piece.split_once("}}") {
            Some((_, after)) if index > 0 => after,
            _ => piece,
        };
        if index > 0 && !pattern.ends_with('*') {
            pattern.push('*');
        }
        pattern += &glob::Pattern::escape(plain);
    }
    let mut files = Vec::new();
    for folder in folders {
        let folder = glob::Pattern::escape(&folder.to_string_lossy());
        files.extend(
            glob::glob(&format!("{folder}/{pattern}"))
                .into_iter()
                .flatten()
                .flatten(),
        );
    }
    // Beside a playbook, other playbooks and files of variables would match as well.
    files.retain(|file| {
        let is_yaml = file
            .extension()
            .is_some_and(|end| end == "yml" || end == "yaml");
        is_yaml && file.iter().any(|folder| folder == "tasks")
    });
    files
}
