//! Which handlers a notification means, and which are due on a host.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use super::program::{Program, Purpose};
use crate::playbook::Task;
use crate::run::render::evaluator::Evaluator;
use crate::schedule::{Fragment, Part, StepResult};
use crate::source::Diagnostic;
use crate::vars::View;

/// The handlers of a play, in the order in which they run. An include can add more.
#[derive(Default)]
pub struct Handlers {
    all: RefCell<Vec<Handler>>,
}

struct Handler {
    /// The number of the first handler of the same file.
    list: usize,
    /// Each name and topic is here with its role's name before it, and then bare.
    names: Vec<String>,
    topics: Vec<String>,
    part: Part,
}

/// What a notification may call a handler's name or topic.
fn spellings(handler: &Task, bare: String) -> Vec<String> {
    let mut spellings = Vec::new();
    if let Some(role) = &handler.context.role {
        spellings.push(format!("{} : {bare}", role.full_name()));
        spellings.push(format!("{} : {bare}", role.short_name()));
    }
    spellings.push(bare);
    spellings
}

/// How sure it is that a task changed something.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Notified {
    /// The task was undetermined, and so the handler is.
    Possibly,
    Certainly,
}

impl Handlers {
    /// `view` has no host: a handler's name is the same on all. `tag` gives it the loop variables of its include.
    pub fn add(&self, program: &Program, tasks: &[Arc<Task>], view: &View, tag: Option<usize>) {
        let mut list = 0;
        let mut file = None;
        for task in tasks {
            let eval = Evaluator::new(view.clone().of_task(task));
            let name = task.name.as_ref().and_then(|name| eval.text(name).ok());
            let number = self.all.borrow().len();
            if file.replace(task.span.path()) != Some(task.span.path()) {
                list = number;
            }
            let fragment = Rc::new(Fragment::new(&[
                program.task(task, Purpose::Handler(number))
            ]));
            self.all.borrow_mut().push(Handler {
                list,
                names: name
                    .into_iter()
                    .flat_map(|name| spellings(task, name))
                    .collect(),
                topics: task
                    .listen
                    .iter()
                    .filter_map(|topic| eval.texts(topic).ok())
                    .flatten()
                    .flat_map(|topic| spellings(task, topic))
                    .collect(),
                part: Part {
                    key: number.to_string().into(),
                    fragment,
                    tag,
                    is_scope: false,
                },
            });
        }
    }

    /// One handler of that name, and one of each name that listens to it. As in Ansible, the last file that has
    /// the name wins, and within a file the first.
    fn handlers_for(&self, notification: &str) -> Vec<usize> {
        let handlers = self.all.borrow();
        let is_it = |name: &String| name == notification;
        let mut candidates: Vec<(usize, &Handler)> = handlers.iter().enumerate().collect();
        candidates.retain(|(_, handler)| handler.names.iter().chain(&handler.topics).any(is_it));
        candidates.sort_by_key(|(_, handler)| std::cmp::Reverse(handler.list));
        let named = candidates
            .iter()
            .find(|(_, handler)| handler.names.iter().any(is_it));
        let mut found: Vec<usize> = named.map(|(number, _)| *number).into_iter().collect();
        let mut seen = Vec::new();
        for (number, handler) in candidates {
            let name = handler.names.last();
            if handler.topics.iter().any(is_it) && (name.is_none() || !seen.contains(&name)) {
                seen.push(name);
                found.push(number);
            }
        }
        found
    }

    pub fn check_notification(&self, notification: &str) -> Result<(), Diagnostic> {
        if !self.handlers_for(notification).is_empty() {
            return Ok(());
        }
        let handlers = self.all.borrow();
        let known = handlers
            .iter()
            .flat_map(|handler| handler.names.iter().chain(&handler.topics));
        Err(Diagnostic::new(format!(
            "no handler is named or listens to `{notification}`"
        ))
        .suggest(notification, known))
    }
}

/// The handlers that are due on each host of a batch.
pub struct Notifications {
    handlers: Rc<Handlers>,
    by_slot: RefCell<HashMap<usize, HostNotifications>>,
}

#[derive(Default)]
struct HostNotifications {
    /// Names are looked up at the flush, as a role that is included later may bring a handler that wins.
    named: Vec<(String, Notified)>,
    due: HashMap<usize, Notified>,
}

impl Notifications {
    pub fn new(handlers: Rc<Handlers>) -> Self {
        Self {
            handlers,
            by_slot: RefCell::default(),
        }
    }

    pub fn notify(&self, slot: usize, name: String, notified: Notified) {
        let mut notifications = self.by_slot.borrow_mut();
        let named = &mut notifications.entry(slot).or_default().named;
        let entry = (name, notified);
        if !named.contains(&entry) {
            named.push(entry);
        }
    }

    fn with_due<T>(
        &self,
        slot: usize,
        read: impl FnOnce(&mut HashMap<usize, Notified>) -> T,
    ) -> Option<T> {
        let mut notifications = self.by_slot.borrow_mut();
        let HostNotifications { named, due } = notifications.get_mut(&slot)?;
        for (name, notified) in named.drain(..) {
            for number in self.handlers.handlers_for(&name) {
                let known = due.entry(number).or_insert(notified);
                *known = notified.max(*known);
            }
        }
        Some(read(due))
    }

    /// A host with anything due walks all the handlers, since one may notify a later one.
    pub fn flush(&self, slot: usize) -> StepResult {
        if self.with_due(slot, |due| due.is_empty()).unwrap_or(true) {
            return StepResult::Done;
        }
        StepResult::Enter(
            self.handlers
                .all
                .borrow()
                .iter()
                .map(|handler| handler.part.clone())
                .collect(),
        )
    }

    pub fn take_due(&self, slot: usize, handler: usize) -> Option<Notified> {
        self.with_due(slot, |due| due.remove(&handler)).flatten()
    }
}
