//! The lines of `--list-tasks` and `--list-tags` for one play.

use std::collections::BTreeSet;

use super::{Item, Play, Task};

/// The tasks that run when nothing fails. A dynamic include is listed, not opened.
fn planned<'a>(item: &'a Item, tasks: &mut Vec<&'a Task>) {
    match item {
        Item::Task(task) => tasks.push(task),
        Item::Block(block) => {
            for item in block.body.iter().chain(&block.always) {
                planned(item, tasks);
            }
        }
    }
}

fn joined<'a>(tasks: impl IntoIterator<Item = &'a Task>) -> String {
    let tags: BTreeSet<&str> = tasks
        .into_iter()
        .flat_map(|task| &task.context.tags)
        .map(|tag| &**tag)
        .collect();
    Vec::from_iter(tags).join(", ")
}

pub fn list_tasks(play: &Play) -> Vec<String> {
    let mut tasks = Vec::new();
    for item in play.items() {
        planned(item, &mut tasks);
    }
    tasks
        .into_iter()
        .map(|task| format!("{}\tTAGS: [{}]", task.title(), joined([task])))
        .collect()
}

pub fn list_tags(play: &Play) -> Vec<String> {
    let mut tasks = Vec::new();
    for item in play.items() {
        item.each_task(&mut |task| tasks.push(&**task));
    }
    vec![format!("TASK TAGS: [{}]", joined(tasks))]
}
