//! A play's tasks as numbered steps, in the fragments that the schedule walks. Every batch shares them.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use super::engine::Engine;
use crate::config::Gathering;
use crate::playbook::{Action, Block, Item, Meta, Play, Strategy, Task};
use crate::report::TaskInfo;
use crate::run::builtin_specs;
use crate::run::outline::TopLevel;
use crate::schedule::{self, Fragment, Pace, Step};
use crate::source::Span;
use crate::yaml::Node;

#[derive(Clone)]
pub enum StepKind {
    Task(Rc<TaskStep>),
    /// Waits for the `needs` of this top-level item.
    Needs(Item),
    Flush,
    /// Enters a role's tasks, unless the role runs once and this host has run it.
    Role {
        once: Option<usize>,
        body: Rc<Fragment>,
    },
    RoleDone(usize),
}

/// Why a task is in the play, which decides whether a host runs it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Task,
    Gather,
    /// The handler of this number, which runs only if it was notified.
    Handler(usize),
    /// Included by a handler.
    InHandler,
}

pub struct TaskStep {
    pub task: Arc<Task>,
    pub id: u64,
    pub purpose: Purpose,
    /// If the task's name is a template, this has the name as it was last rendered.
    pub info: RefCell<Rc<TaskInfo>>,
}

pub struct Program {
    engine: Rc<Engine>,
    /// Every step is a barrier.
    pub lockstep: bool,
    gathers: bool,
    ops: RefCell<Vec<StepKind>>,
}

pub fn location(span: &Span) -> Option<String> {
    Some(format!("{}:{}", span.path().display(), span.line()))
}

/// Whether a boolean keyword is given, and not plainly false.
pub fn may_be_true(keyword: &Option<Node>) -> bool {
    keyword.as_ref().is_some_and(|node| {
        !node.is_null() && node.text().and_then(pvbook_converge::boolean) != Some(false)
    })
}

/// Tasks that Ansible runs on the first host only, with no `run_once`.
pub fn is_always_once(action: &Action) -> bool {
    match action {
        Action::Builtin(spec, _) => {
            std::ptr::eq(*spec, &builtin_specs::ADD_HOST)
                || std::ptr::eq(*spec, &builtin_specs::PAUSE)
        }
        Action::Meta(meta) => matches!(
            meta,
            Meta::ClearFacts
                | Meta::ClearHostErrors
                | Meta::EndBatch
                | Meta::EndPlay
                | Meta::RefreshInventory
        ),
        _ => false,
    }
}

/// Whether `--start-at-task` means this task: by its name, with or without its role, or by a glob.
pub fn is_named(task: &Task, wanted: &str) -> bool {
    let pattern = glob::Pattern::new(wanted).ok();
    let matches = |name: &str| {
        name == wanted
            || pattern
                .as_ref()
                .is_some_and(|pattern| pattern.matches(name))
    };
    matches(&task.title()) || task.name.as_ref().and_then(Node::text).is_some_and(matches)
}

impl Program {
    pub fn new(engine: &Rc<Engine>, play: &Play) -> Self {
        let lockstep = play.strategy == Strategy::Linear || play.max_fail_percentage.is_some();
        let gathers =
            play.gather_facts.is_some() || engine.options.gathering != Gathering::Explicit;
        Self {
            engine: engine.clone(),
            lockstep,
            gathers,
            ops: RefCell::default(),
        }
    }

    pub fn op(&self, step: usize) -> StepKind {
        self.ops.borrow()[step].clone()
    }

    /// The tasks that a host runs if nothing is included, rescued or notified.
    pub fn planned(&self) -> Vec<Rc<TaskStep>> {
        let task = |op: &StepKind| match op {
            StepKind::Task(task) if matches!(task.purpose, Purpose::Task | Purpose::Gather) => {
                Some(task.clone())
            }
            _ => None,
        };
        self.ops.borrow().iter().filter_map(task).collect()
    }

    fn step(&self, op: StepKind, pace: Pace) -> schedule::Item {
        let mut ops = self.ops.borrow_mut();
        ops.push(op);
        schedule::Item::Step(Step {
            task: ops.len() - 1,
            pace,
        })
    }

    pub fn top(&self, top: &TopLevel) -> Rc<Fragment> {
        let mut steps = Vec::new();
        match top {
            TopLevel::Gather(task) => {
                if self.gathers {
                    steps.push(self.task(task, Purpose::Gather));
                }
            }
            TopLevel::Flush => steps.push(self.step(StepKind::Flush, Pace::Free)),
            TopLevel::Item(item) => {
                self.item(item, Purpose::Task, &mut steps);
                if !steps.is_empty() && !item.order().needs.is_empty() {
                    steps.insert(0, self.step(StepKind::Needs((*item).clone()), Pace::Free));
                }
            }
        }
        Rc::new(Fragment::new(&steps))
    }

    pub fn fragment(&self, items: &[Item], purpose: Purpose) -> Rc<Fragment> {
        Rc::new(Fragment::new(&self.items(items, purpose)))
    }

    fn items(&self, items: &[Item], purpose: Purpose) -> Vec<schedule::Item> {
        let mut steps = Vec::new();
        for item in items {
            self.item(item, purpose, &mut steps);
        }
        steps
    }

    fn item(&self, item: &Item, purpose: Purpose, steps: &mut Vec<schedule::Item>) {
        match item {
            Item::Block(block) => self.block(block, purpose, steps),
            Item::Task(task) => {
                let mut start_at = self.engine.start_at.borrow_mut();
                start_at.take_if(|wanted| is_named(task, wanted));
                if start_at.is_none() {
                    steps.push(self.task(task, purpose));
                }
            }
        }
    }

    fn block(&self, block: &Block, purpose: Purpose, steps: &mut Vec<schedule::Item>) {
        let [body, rescue, always] =
            [&block.body, &block.rescue, &block.always].map(|items| self.items(items, purpose));
        if body.is_empty() && always.is_empty() {
            return;
        }
        let whole = schedule::Item::Block {
            body,
            rescue,
            always,
        };
        let Some(role) = &block.role else {
            return steps.push(whole);
        };
        steps.push(self.step(
            StepKind::Role {
                once: role.once,
                body: Rc::new(Fragment::new(&[whole])),
            },
            Pace::Free,
        ));
        if let Some(once) = role.once {
            steps.push(self.step(StepKind::RoleDone(once), Pace::Free));
        }
    }

    pub fn task(&self, task: &Arc<Task>, purpose: Purpose) -> schedule::Item {
        let info = TaskInfo {
            name: task.title(),
            module: task.action_name.to_string(),
            location: location(&task.span),
            handler: matches!(purpose, Purpose::Handler(_) | Purpose::InHandler),
        };
        let id = self.engine.next_number();
        let step = TaskStep {
            task: task.clone(),
            id,
            purpose,
            info: RefCell::new(Rc::new(info)),
        };
        self.step(StepKind::Task(Rc::new(step)), self.pace(task))
    }

    /// Whether the hosts wait for each other at this task. `delegate_to` can make them wait too, but that depends on
    /// the batch, so the dispatcher decides it.
    fn pace(&self, task: &Task) -> Pace {
        let context = &task.context;
        let groups = matches!(task.action, Action::Builtin(spec, _) if std::ptr::eq(spec, &builtin_specs::GROUP_BY));
        let fatal = may_be_true(&context.any_errors_fatal)
            || context.any_errors_fatal.is_none() && self.engine.options.any_errors_fatal;
        if is_always_once(&task.action) || may_be_true(&context.run_once) {
            Pace::Once
        } else if self.lockstep || groups || fatal {
            Pace::Together
        } else {
            Pace::Free
        }
    }
}
