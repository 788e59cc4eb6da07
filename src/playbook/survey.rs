//! Who would run each task, for `validate --report`.

use std::path::PathBuf;

use super::args::Call;
use super::catalog::Found;
use super::paths::folder_of;
use super::walk::Walk;
use super::{Action, External, Include, Loader};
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

/// The counts before a task was read, which show afterwards what it has met.
#[derive(Clone, Copy)]
pub(super) struct Tally {
    errors: usize,
    needs_of_ansible: usize,
}

impl Loader {
    /// Each task that has been loaded, once.
    pub fn survey(&self) -> Vec<SurveyedTask> {
        self.surveyed.borrow().values().cloned().collect()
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
        surveyed.entry(span.to_string()).or_insert(task);
    }
}

/// The task files that an include with a templated name may mean, as `setup-{{ ansible_os_family }}.yml` may mean
/// `setup-Debian.yml`. Only those beside the including file are found.
pub(super) fn possible_files(include: &Include) -> Vec<PathBuf> {
    let Some(name) = include.target.text().filter(|_| include.role.is_none()) else {
        return Vec::new();
    };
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
    let own_file = include.target.span().path();
    let folder = glob::Pattern::escape(&folder_of(own_file).to_string_lossy());
    let found = glob::glob(&format!("{folder}/{pattern}"));
    let mut files: Vec<_> = found.into_iter().flatten().flatten().collect();
    // Beside a playbook, other playbooks and files of variables would match as well.
    files.retain(|file| {
        let is_yaml = file
            .extension()
            .is_some_and(|end| end == "yml" || end == "yaml");
        is_yaml && file.iter().any(|folder| folder == "tasks")
    });
    files
}
