//! Reads playbooks and inventories for a command, with every error at once.

use std::path::PathBuf;

use super::Failure;
use crate::inventory::{self, Inventory, Reach};
use crate::playbook::{Loader, Playbook};
use crate::source::Diagnostic;

/// The playbooks that loaded, and what is wrong with any of them.
pub fn playbooks(loader: &Loader, paths: &[PathBuf]) -> (Vec<Playbook>, Vec<Diagnostic>) {
    let (mut playbooks, mut errors) = (Vec::new(), Vec::new());
    for path in paths {
        match loader.load(path) {
            Ok(playbook) => playbooks.push(playbook),
            Err(found) => errors.extend(found),
        }
    }
    let plays = playbooks.iter().flat_map(|playbook: &Playbook| &playbook.plays);
    errors.extend(plays.filter_map(|play| crate::run::outline(play).err()).flatten());
    (playbooks, errors)
}

pub async fn inventory(sources: &[PathBuf], reach: Reach) -> Result<Inventory, Diagnostic> {
    Inventory::load(sources, &inventory::Options { reach }).await
}

/// Fails with all of them, if there are any.
pub fn refuse(errors: &[Diagnostic]) -> Result<(), Failure> {
    if errors.is_empty() { Ok(()) } else { Err(refusal(errors)) }
}

pub fn refusal(errors: &[Diagnostic]) -> Failure {
    let rendered: indexmap::IndexSet<String> = errors.iter().map(|error| error.render(false)).collect();
    let mut messages = Vec::from_iter(rendered);
    if messages.len() > 1 {
        messages.push(format!("{} errors; nothing ran", messages.len()));
    }
    Failure::several(messages)
}

pub fn rendered(error: Diagnostic) -> Failure {
    refusal(&[error])
}
