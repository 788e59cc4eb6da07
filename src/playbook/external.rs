//! Tasks that only Ansible can run.
//!
//! A role has tasks for many systems, and a host comes to few of them. So a module that Ansible is known to have
//! stops the run only if the task is certain to be reached. A name that nobody knows always does.

use std::path::Path;

use pvbook_ansible::{Error as AnsibleError, PluginKind};

use super::walk::Walk;
use super::{Context, External};
use crate::source::{self, Diagnostic, Span};

pub(super) const USE_FALLBACK: &str = "with --ansible-fallback your installed Ansible runs it";

impl Walk<'_> {
    /// Whether a run may never come to a task.
    pub(super) fn is_optional(&self, context: &Context) -> bool {
        context.is_optional
            || !context.when.is_empty()
            || self.in_handlers
            || self.play.may_have_ended
            || !self.selects(context)
    }

    /// Who runs a module that is not pvbook's. `file` is that of one in a `library/` folder.
    pub(super) fn external(
        &mut self,
        name: &str,
        span: &Span,
        file: Option<&Path>,
        context: &Context,
    ) -> External {
        let is_known = file.is_some()
            || pvbook_ansible::is_known_module(name)
            || self.is_in_collection(name, context);
        let may_wait = is_known && self.is_optional(context);
        let Some(ansible) = pvbook_ansible::fallback() else {
            let refusal = if is_known {
                needs_ansible(name, file).at(span)
            } else {
                self.loader.no_such_module(name, span)
            };
            if !may_wait {
                self.error(refusal.clone());
            }
            return External::Unavailable(refusal);
        };
        if may_wait || (is_known && self.loader.options.surveys) {
            return External::Ansible;
        }
        let collections: Vec<_> = context
            .collections
            .iter()
            .map(ToString::to_string)
            .collect();
        match ansible.has(PluginKind::Module, name, &collections) {
            Ok(true) => {}
            Ok(false) if is_known => {
                let problem = format!("your Ansible does not have the module `{name}`");
                let help = "install its collection with `pvbook galaxy install`";
                self.error(Diagnostic::new(problem).at(span).help(help));
            }
            Ok(false) => self.error(self.loader.no_such_module(name, span)),
            // `validate` may be run on a machine that has no Ansible.
            Err(error @ AnsibleError::CannotStart(_)) if self.loader.options.strict => {
                let problem = format!("cannot check the module `{name}`");
                source::warn(Diagnostic::new(problem).at(span).cause(error.to_string()));
            }
            // For one, a module that has been removed from its collection.
            Err(AnsibleError::Failed(cause)) => {
                let problem = format!("your Ansible refuses the module `{name}`");
                self.error(Diagnostic::new(problem).at(span).cause(cause));
            }
            Err(error) => {
                let problem = needs_ansible(name, file).at(span).cause(error.to_string());
                self.error(problem.help("--ansible-fallback needs Ansible on PATH"));
            }
        }
        External::Ansible
    }

    fn is_in_collection(&self, name: &str, context: &Context) -> bool {
        let places = self.in_collections(name, "plugins/modules", context);
        places
            .iter()
            .any(|place| place.with_extension("py").is_file())
    }
}

fn needs_ansible(name: &str, file: Option<&Path>) -> Diagnostic {
    let mut refusal = Diagnostic::new(format!("the module `{name}` needs Ansible"));
    if let Some(file) = file {
        refusal = refusal.cause(format!(
            "{} imports ansible.module_utils",
            source::shown(file)
        ));
    }
    refusal.help(USE_FALLBACK)
}
