//! Reads playbooks and inventories for a command, with every error at once.

use std::path::PathBuf;
use std::sync::Arc;

use super::Failure;
use crate::inventory::{self, Inventory, Reach};
use crate::playbook::{Action, Loader, Play, Playbook, Task};
use crate::source::{self, Diagnostic};

/// The playbooks that loaded, and what is wrong with any of them.
pub fn playbooks(loader: &Loader, paths: &[PathBuf]) -> (Vec<Playbook>, Vec<Diagnostic>) {
    let mut playbooks = Vec::new();
    let mut errors = Vec::new();
    for path in paths {
        match loader.load(path) {
            Ok(playbook) => playbooks.push(playbook),
            Err(found) => errors.extend(found),
        }
    }
    let plays = playbooks
        .iter()
        .flat_map(|playbook: &Playbook| &playbook.plays);
    errors.extend(
        plays
            .filter_map(|play| crate::run::outline(play).err())
            .flatten(),
    );
    (playbooks, errors)
}

/// Each task that was loaded, which leaves out what a dynamic include will bring.
pub fn tasks(play: &Play) -> Vec<&Arc<Task>> {
    let mut tasks = Vec::new();
    for item in play.items() {
        item.each_task(&mut |task| tasks.push(task));
    }
    tasks
}

/// A misspelt tag would make a run that does nothing look like a success.
pub fn warn_of_unused_tags(playbooks: &[Playbook], tags: &[String]) {
    let plays = playbooks.iter().flat_map(|playbook| &playbook.plays);
    let tasks: Vec<_> = plays.flat_map(|play| tasks(play)).collect();
    for tag in tags
        .iter()
        .filter(|tag| !["all", "always", "tagged", "untagged"].contains(&tag.as_str()))
    {
        let may_have = |task: &&Arc<Task>| {
            matches!(task.action, Action::Include(_))
                || task.context.tags.iter().any(|own| **own == **tag)
        };
        if !tasks.iter().any(may_have) {
            let unused = Diagnostic::new(format!("no task to run has the tag `{tag}`"));
            source::warn(unused.help("`pvbook run --list-tags`, without `--tags`, lists them"));
        }
    }
}

pub async fn inventory(sources: &[PathBuf], reach: Reach) -> Result<Inventory, Diagnostic> {
    Inventory::load(sources, &inventory::Options { reach }).await
}

/// Fails with all of them, if there are any.
pub fn refuse(errors: &[Diagnostic]) -> Result<(), Failure> {
    if errors.is_empty() {
        Ok(())
    } else {
        Err(refusal(errors))
    }
}

pub fn refusal(errors: &[Diagnostic]) -> Failure {
    let rendered: indexmap::IndexSet<String> = errors.iter().map(|error| error.render()).collect();
    let mut messages = Vec::from_iter(rendered);
    if messages.len() > 1 {
        messages.push(format!("{} errors; nothing ran", messages.len()));
    }
    Failure::several(messages)
}

pub fn rendered(error: Diagnostic) -> Failure {
    refusal(&[error])
}
