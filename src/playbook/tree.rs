//! What loading produces. A [`Node`] in here may be a template, which the runner renders per host.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Action, Context};
use crate::source::Span;
use crate::template::Vars;
use crate::yaml::Node;

/// A playbook file, with each `import_playbook` replaced by its plays.
pub struct Playbook {
    pub path: PathBuf,
    pub plays: Vec<Arc<Play>>,
}

pub struct Play {
    pub span: Span,
    pub name: Option<Node>,
    /// A pattern, or a list of them.
    pub hosts: Node,
    /// `playbook_dir`: the absolute folder of the file that holds the play.
    pub dir: Arc<Path>,
    pub strategy: Strategy,
    /// A number or percentage, or a list of them.
    pub serial: Option<Node>,
    /// `inventory`, `reverse_inventory`, `sorted`, `reverse_sorted` or `shuffle`.
    pub order: Option<Node>,
    pub max_fail_percentage: Option<Node>,
    pub host_limit: Option<Node>,
    pub force_handlers: Option<Node>,
    pub gather_facts: Option<Node>,
    /// The `setup` task that gathers them; absent if the play plainly says not to.
    pub gather: Option<Arc<Task>>,
    pub vars: Arc<Vars>,
    /// `vars` and those of the `vars_files` that need no host, for the imports in dynamic includes.
    pub(super) known_vars: Arc<Vars>,
    /// Each is a file name relative to `dir/vars` or `dir`, or a list of names of which the first found counts.
    pub vars_files: Vec<Node>,
    pub vars_prompt: Vec<Prompt>,
    /// The roles whose exported defaults and variables all of the play sees; a later one wins.
    pub roles: Vec<Arc<Role>>,
    /// Handlers are flushed after each of the three lists.
    pub pre_tasks: Vec<Item>,
    /// A block for each entry of `roles:`, then `tasks:`.
    pub tasks: Vec<Item>,
    pub post_tasks: Vec<Item>,
    /// In the order in which they run. Of two with one name, the later is notified.
    pub handlers: Vec<Arc<Task>>,
    /// Every task for PVE that loading has met, also those that tags leave out and those in includes with a plain name.
    pub pve_tasks: Vec<Arc<Task>>,
    /// The play's own keywords, which are already part of every task's context.
    pub context: Arc<Context>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    Linear,
    /// Also what `free` and `host_pinned` mean.
    Graph,
}

/// An entry of `vars_prompt`.
pub struct Prompt {
    pub span: Span,
    pub name: Arc<str>,
    pub prompt: Option<Node>,
    pub default: Option<Node>,
    pub private: bool,
    pub confirm: bool,
    /// The answer is never templated.
    pub is_unsafe: bool,
    /// The scheme, such as `sha512_crypt`, that hashes the answer.
    pub encrypt: Option<String>,
    pub salt: Option<String>,
    pub salt_size: Option<usize>,
}

#[derive(Clone)]
pub enum Item {
    Task(Arc<Task>),
    Block(Arc<Block>),
}

/// A `block`, an `import_tasks`, a role, or the empty place of a task that tags left out.
/// Its keywords are already in the contexts of its tasks.
pub struct Block {
    pub span: Span,
    pub name: Option<String>,
    pub order: Order,
    pub body: Vec<Item>,
    pub rescue: Vec<Item>,
    pub always: Vec<Item>,
    /// Set when the body is exactly this role's own tasks: `meta: end_role` leaves this block.
    pub role: Option<Arc<Role>>,
}

/// The scheduling keywords. Only a top-level item of a play has any. Every id named exists in the play.
#[derive(Clone, Default)]
pub struct Order {
    pub id: Option<Label>,
    /// Absent means after everything above.
    pub after: Option<Vec<Label>>,
    pub needs: Vec<Need>,
}

#[derive(Clone)]
pub struct Label {
    pub name: Arc<str>,
    pub span: Span,
}

#[derive(Clone)]
pub struct Need {
    pub task: Label,
    /// A pattern, or a list of them. Absent means every host of the batch.
    pub hosts: Option<Node>,
}

pub struct Task {
    pub span: Span,
    pub name: Option<Node>,
    pub action: Action,
    /// The action as it was written, such as `ansible.builtin.copy`.
    pub action_name: Arc<str>,
    pub order: Order,
    pub looping: Option<Loop>,
    pub register: Option<Arc<str>>,
    /// Each of these three is a list of conditions that must all hold; empty means not given.
    pub changed_when: Vec<Node>,
    pub failed_when: Vec<Node>,
    pub until: Vec<Node>,
    pub retries: Option<Node>,
    pub delay: Option<Node>,
    /// `async`, in seconds.
    pub async_limit: Option<Node>,
    pub poll: Option<Node>,
    /// The topics that a handler listens to.
    pub listen: Vec<Node>,
    /// The task's own inheritable keywords on top of those of all that encloses it.
    pub context: Arc<Context>,
    /// For a dynamic include, the context that its tasks inherit.
    pub(super) outer: Option<Arc<Context>>,
}

pub struct Loop {
    pub items: Node,
    /// `items` for `with_items` and so on; absent for `loop`.
    pub lookup: Option<Arc<str>>,
    /// `item` unless `loop_control` says otherwise.
    pub var: Arc<str>,
    pub index_var: Option<Arc<str>>,
    pub label: Option<Node>,
    pub pause: Option<Node>,
    pub extended: Option<Node>,
    pub extended_allitems: Option<Node>,
    pub break_when: Vec<Node>,
}

/// One use of a role, with its variables merged as Ansible merges them along the dependency chain.
pub struct Role {
    pub name: Arc<str>,
    /// Absolute.
    pub path: Arc<Path>,
    /// The roles that depend on or included this one, nearest first.
    pub parents: Vec<(Arc<str>, Arc<Path>)>,
    /// Equal for uses that count as the same, if the role runs only once. A host skips the role's
    /// block if it has finished one with this number in this play and did not skip all of its tasks.
    pub once: Option<usize>,
    /// For the role's own tasks: just above the play's exported defaults.
    pub defaults: Arc<Vars>,
    /// For the role's own tasks: just above the play's exported role variables.
    pub vars: Arc<Vars>,
    /// For the role's own tasks: above `set_fact`, below include parameters.
    pub params: Arc<Vars>,
    /// What the rest of the play sees, if the role is in [`Play::roles`].
    pub exported_defaults: Arc<Vars>,
    pub exported_vars: Arc<Vars>,
    /// What this role and its parents, but not their dependencies, hand to a role inside it.
    pub(super) lineage_defaults: Arc<Vars>,
    pub(super) lineage_vars: Arc<Vars>,
}

impl Block {
    pub(super) fn of(span: &Span, name: Option<String>, order: Order, body: Vec<Item>) -> Self {
        Self {
            span: span.clone(),
            name,
            order,
            body,
            rescue: Vec::new(),
            always: Vec::new(),
            role: None,
        }
    }
}

impl From<Block> for Item {
    fn from(block: Block) -> Self {
        Self::Block(Arc::new(block))
    }
}

impl Item {
    pub fn span(&self) -> &Span {
        match self {
            Self::Task(task) => &task.span,
            Self::Block(block) => &block.span,
        }
    }

    pub fn order(&self) -> &Order {
        match self {
            Self::Task(task) => &task.order,
            Self::Block(block) => &block.order,
        }
    }

    /// Visits every task inside, `rescue` and `always` too, in the order written.
    pub fn each_task<'a>(&'a self, visit: &mut dyn FnMut(&'a Arc<Task>)) {
        match self {
            Self::Task(task) => visit(task),
            Self::Block(block) => {
                for item in block.body.iter().chain(&block.rescue).chain(&block.always) {
                    item.each_task(visit);
                }
            }
        }
    }
}

impl Play {
    /// The top-level items of all three lists.
    pub fn items(&self) -> impl Iterator<Item = &Item> {
        self.pre_tasks
            .iter()
            .chain(&self.tasks)
            .chain(&self.post_tasks)
    }

    /// The name as written, or else the hosts.
    pub fn title(&self) -> String {
        let hosts = || {
            self.hosts
                .one_or_many()
                .iter()
                .filter_map(Node::text)
                .collect::<Vec<_>>()
                .join(",")
        };
        self.name
            .as_ref()
            .and_then(Node::text)
            .map_or_else(hosts, str::to_owned)
    }
}

impl Task {
    pub(super) fn bare(
        span: &Span,
        action_name: &str,
        action: Action,
        context: Arc<Context>,
    ) -> Self {
        Self {
            span: span.clone(),
            name: None,
            action,
            action_name: action_name.into(),
            order: Order::default(),
            looping: None,
            register: None,
            changed_when: Vec::new(),
            failed_when: Vec::new(),
            until: Vec::new(),
            retries: None,
            delay: None,
            async_limit: None,
            poll: None,
            listen: Vec::new(),
            context,
            outer: None,
        }
    }

    /// The name as written, or else the action, after `role : ` if it is in one.
    pub fn title(&self) -> String {
        self.titled(
            self.name
                .as_ref()
                .and_then(Node::text)
                .unwrap_or(&self.action_name),
        )
    }

    /// Like [`Task::title`], given the rendered name.
    pub fn titled(&self, name: &str) -> String {
        match &self.context.role {
            Some(role) => format!("{} : {name}", role.full_name()),
            None => name.to_owned(),
        }
    }
}
