//! Which keyword may stand where, what it takes and what it is for. The loader and the editor
//! schema both read this table.

use pvbook_converge::boolean;

use crate::source::Diagnostic;
use crate::yaml::{Kind, Node};

/// A set of places where a keyword may stand.
pub type Places = u16;

pub const PLAY: Places = 1;
pub const ROLE: Places = 1 << 1;
pub const BLOCK: Places = 1 << 2;
pub const TASK: Places = 1 << 3;
pub const INCLUDE: Places = 1 << 4;
pub const IMPORT: Places = 1 << 5;
/// Only on a task or include that is a handler.
pub const HANDLER: Places = 1 << 6;
pub const IMPORT_PLAYBOOK: Places = 1 << 7;
pub const LOOP_CONTROL: Places = 1 << 8;
pub const PROMPT: Places = 1 << 9;

const STEP: Places = ROLE | BLOCK | TASK | IMPORT;
const STATIC: Places = PLAY | STEP;
const ANY: Places = STATIC | INCLUDE;
const ACTION: Places = TASK | INCLUDE | IMPORT;

/// What a keyword takes. A template may stand in for any of these.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeywordType {
    Flag,
    Count,
    Number,
    Text,
    Choice(&'static [&'static str]),
    Conditions,
    /// Something with a shape of its own, which its reader checks.
    Other,
}

pub struct Keyword {
    pub name: &'static str,
    pub places: Places,
    pub takes: KeywordType,
    pub about: &'static str,
}

const fn keyword(
    name: &'static str,
    places: Places,
    takes: KeywordType,
    about: &'static str,
) -> Keyword {
    Keyword {
        name,
        places,
        takes,
        about,
    }
}

use KeywordType::{Choice, Conditions, Count, Flag, Number, Other, Text};

const ORDERS: &[&str] = &[
    "inventory",
    "reverse_inventory",
    "sorted",
    "reverse_sorted",
    "shuffle",
];

#[rustfmt::skip]
pub const KEYWORDS: &[Keyword] = &[
    keyword("action", ACTION, Other, "The module and its arguments, as one value."),
    keyword("after", STEP | INCLUDE, Other, "The ids that this waits for on its host, in place of all above it."),
    keyword("always", BLOCK, Other, "Tasks that run whether or not the block failed."),
    keyword("any_errors_fatal", STATIC, Flag, "One host's failure ends the play for all."),
    keyword("args", ACTION, Other, "More arguments for the module."),
    keyword("async", TASK, Count, "Run in the background, for at most this many seconds."),
    keyword("become", STATIC, Flag, "Run as another user."),
    keyword("become_exe", STATIC, Text, "The program that changes user."),
    keyword("become_flags", STATIC, Text, "Flags for the program that changes user."),
    keyword("become_method", STATIC, Text, "How to change user."),
    keyword("become_user", STATIC, Text, "The user to become; root by default."),
    keyword("block", BLOCK, Other, "Tasks that share keywords and error handling."),
    keyword("break_when", LOOP_CONTROL, Conditions, "Ends the loop after the item for which this holds."),
    keyword("changed_when", TASK, Conditions, "Decides whether the task counts as changed."),
    keyword("check_mode", STATIC, Flag, "Always, or never, run in check mode."),
    keyword("collections", ANY, Other, "Collections in which to look for short names."),
    keyword("confirm", PROMPT, Flag, "Ask twice."),
    keyword("connection", STATIC, Text, "How to reach the host."),
    keyword("debugger", ANY, Choice(&["never"]), "There is no task debugger, so only `never`."),
    keyword("default", PROMPT, Other, "The value when the answer is empty."),
    keyword("delay", TASK, Number, "Seconds between retries."),
    keyword("delegate_facts", STEP, Flag, "Give facts to the delegate."),
    keyword("delegate_to", STEP, Text, "The host that does the work."),
    keyword("diff", STATIC, Flag, "Always, or never, show differences."),
    keyword("encrypt", PROMPT, Text, "The scheme that hashes the answer."),
    keyword("environment", STATIC, Other, "Environment variables on the target."),
    keyword("extended", LOOP_CONTROL, Flag, "Define `ansible_loop`."),
    keyword("extended_allitems", LOOP_CONTROL, Flag, "Put all items in `ansible_loop`."),
    keyword("fact_path", PLAY, Text, "Passed to `setup` when facts are gathered."),
    keyword("failed_when", TASK, Conditions, "Decides whether the task counts as failed."),
    keyword("force_handlers", PLAY, Flag, "Run notified handlers on failed hosts too."),
    keyword("gather_facts", PLAY, Flag, "Run `setup` first."),
    keyword("gather_subset", PLAY, Other, "Which facts to gather."),
    keyword("gather_timeout", PLAY, Count, "Seconds allowed for gathering facts."),
    keyword("handlers", PLAY, Other, "Tasks that run when notified."),
    keyword("host_limit", PLAY, Count, "How many tasks may run at once on one host; 8 by default."),
    keyword("hosts", PLAY, Other, "The pattern of hosts to run on."),
    keyword("id", STEP | INCLUDE, Text, "The name that `after` and `needs` use."),
    keyword("ignore_errors", ANY, Flag, "Go on after a failure."),
    keyword("ignore_unreachable", STATIC, Flag, "Go on if the host cannot be reached."),
    keyword("import_playbook", IMPORT_PLAYBOOK, Text, "A playbook whose plays run here."),
    keyword("index_var", LOOP_CONTROL, Text, "The variable for the item's position."),
    keyword("label", LOOP_CONTROL, Other, "What to show for each item."),
    keyword("listen", HANDLER, Other, "Topics that also notify this handler."),
    keyword("local_action", TASK, Other, "Like `action`, delegated to localhost."),
    keyword("loop", TASK | INCLUDE, Other, "Run once for each item of a list."),
    keyword("loop_control", TASK | INCLUDE, Other, "Settings for the loop."),
    keyword("loop_var", LOOP_CONTROL, Text, "The variable for the item; `item` by default."),
    keyword("max_fail_percentage", PLAY, Other, "End the play when more of a batch than this has failed."),
    keyword("module_defaults", STATIC, Other, "Default arguments by module or group."),
    keyword("name", ANY | IMPORT_PLAYBOOK | PROMPT, Text, "A name."),
    keyword("needs", STEP | INCLUDE, Other, "Tasks on other hosts that this waits for."),
    keyword("no_log", ANY, Flag, "Hide arguments and results."),
    keyword("notify", BLOCK | TASK | IMPORT, Other, "Handlers to run if this changes something."),
    keyword("order", PLAY, Choice(ORDERS), "The order of the hosts."),
    keyword("pause", LOOP_CONTROL, Number, "Seconds between items."),
    keyword("poll", TASK, Count, "Seconds between looks at an `async` task; 0 does not wait."),
    keyword("port", STATIC, Count, "The port to connect to."),
    keyword("post_tasks", PLAY, Other, "Tasks after `tasks` and their handlers."),
    keyword("pre_tasks", PLAY, Other, "Tasks before the roles."),
    keyword("private", PROMPT, Flag, "Hide what is typed; true by default."),
    keyword("prompt", PROMPT, Text, "The question."),
    keyword("register", TASK | INCLUDE, Text, "The variable that gets the result."),
    keyword("remote_user", STATIC, Text, "The user to log in as."),
    keyword("rescue", BLOCK, Other, "Tasks that run if the block fails."),
    keyword("retries", TASK, Count, "How many more times to try."),
    keyword("role", ROLE, Text, "The role's name or path."),
    keyword("roles", PLAY, Other, "Roles that run before `tasks`."),
    keyword("run_once", ANY, Flag, "Run on one host, for all of the batch."),
    keyword("salt", PROMPT, Text, "The salt for `encrypt`."),
    keyword("salt_size", PROMPT, Count, "The length of a random salt for `encrypt`."),
    keyword("serial", PLAY, Other, "How many hosts go through the play at a time."),
    keyword("strategy", PLAY, Text, "`linear` or `graph`; `free` and `host_pinned` mean `graph`."),
    keyword("tags", ANY | IMPORT_PLAYBOOK, Other, "Names for `--tags` and `--skip-tags`."),
    keyword("tasks", PLAY, Other, "The play's tasks."),
    keyword("throttle", STATIC, Count, "How many hosts may run a task at once."),
    keyword("timeout", ANY, Count, "Seconds after which a task fails."),
    keyword("unsafe", PROMPT, Flag, "Never template the answer."),
    keyword("until", TASK, Conditions, "Retry until this holds."),
    keyword("user", PLAY, Text, "An older name for `remote_user`."),
    keyword("vars", ANY | IMPORT_PLAYBOOK, Other, "Variables."),
    keyword("vars_files", PLAY, Other, "Files of variables."),
    keyword("vars_prompt", PLAY, Other, "Variables to ask for."),
    keyword("when", STEP | INCLUDE | IMPORT_PLAYBOOK, Conditions, "Run only if this holds."),
];

pub(super) fn find(name: &str, places: Places) -> Option<&'static Keyword> {
    let found = KEYWORDS
        .binary_search_by_key(&name, |keyword| keyword.name)
        .ok()?;
    KEYWORDS
        .get(found)
        .filter(|keyword| keyword.places & places != 0)
}

pub(super) fn names(places: Places) -> impl Iterator<Item = &'static str> {
    KEYWORDS
        .iter()
        .filter(move |keyword| keyword.places & places != 0)
        .map(|keyword| keyword.name)
}

fn place_name(place: Places) -> &'static str {
    match place & !HANDLER {
        PLAY => "a play",
        ROLE => "a role",
        BLOCK => "a block",
        INCLUDE => "a dynamic include",
        IMPORT => "an import",
        IMPORT_PLAYBOOK => "`import_playbook`",
        LOOP_CONTROL => "`loop_control`",
        PROMPT => "a prompt",
        _ => "a task",
    }
}

/// The error for a key that is no keyword of `place`.
pub(super) fn unknown(name: &str, key: &Node, place: Places) -> Diagnostic {
    let error = Diagnostic::new(format!(
        "`{name}` is not a keyword of {}",
        place_name(place)
    ))
    .at(key.span());
    let is_loop = name.starts_with("loop") || name.starts_with("with_");
    let help = match name {
        "sudo" | "su" => "write `become`",
        "sudo_user" | "su_user" => "write `become_user`",
        "always_run" => "write `check_mode: false`",
        "static" => {
            "write `import_tasks` for a static include and `include_tasks` for a dynamic one"
        }
        "include" if place == PLAY => "write `import_playbook`",
        "listen" if place & IMPORT != 0 => {
            "put it on the handlers in the file, or use `include_tasks`"
        }
        "listen" => "only a handler listens; a task has `notify`",
        _ if is_loop && place & (IMPORT | BLOCK) != 0 => {
            "to repeat several tasks, loop over `include_tasks` or `include_role`"
        }
        _ if place & INCLUDE != 0 && find(name, BLOCK).is_some() => {
            "to set it for the included tasks, put it under the include's `apply` argument, or use an import"
        }
        _ if place & (IMPORT | INCLUDE | BLOCK) != 0 && find(name, TASK).is_some() => {
            "tasks do not inherit it; put it on each of them"
        }
        _ if place == PLAY && find(name, BLOCK).is_some() => "put it on a task or a block",
        _ if place != PLAY && find(name, PLAY).is_some() => {
            "it belongs to a play; check the indentation"
        }
        _ if place & TASK != 0 && find(name, LOOP_CONTROL).is_some() => {
            "it belongs under `loop_control`"
        }
        _ => return error.suggest(name, names(place)),
    };
    error.help(help)
}

/// A boolean in any of the spellings that Ansible takes.
pub(super) fn flag(node: &Node) -> Option<bool> {
    boolean(node.text()?)
}

/// Checks a value that is no template, and gives it the type that the keyword takes.
pub(super) fn convert(name: &str, takes: KeywordType, value: &Node) -> Result<Node, Diagnostic> {
    let number = || match value.kind() {
        Kind::Int(number) => Some(*number as f64),
        _ => value.text()?.trim().parse::<f64>().ok(),
    };
    let number = || number().filter(|number| (0.0..1e12).contains(number));
    let (kind, wanted) = match takes {
        Conditions | Other => return Ok(value.clone()),
        _ if !value.is_literal() && value.as_map().is_none() && value.as_seq().is_none() => {
            return Ok(value.clone());
        }
        Text if value.as_str().is_some() => return Ok(value.clone()),
        Text => (
            value.text().map(|text| Kind::Str(text.into())),
            "text".to_owned(),
        ),
        Flag => {
            return flag(value)
                .map(|flag| Node::plain(&flag.to_string(), value.span().clone()))
                .ok_or_else(|| {
                    Diagnostic::new(format!("`{name}` must be true or false"))
                        .at(value.span())
                        .help("to use a variable or a condition, write \"{{ ... }}\"")
                });
        }
        Count => match number().filter(|number| number.fract() == 0.0) {
            Some(count) => return Ok(Node::plain(&count.to_string(), value.span().clone())),
            None => (None, "a whole number, 0 or more".to_owned()),
        },
        Number => match number() {
            Some(number) => return Ok(Node::plain(&number.to_string(), value.span().clone())),
            None => (None, "a number, 0 or more".to_owned()),
        },
        Choice(choices) => {
            let chosen = value.text().filter(|text| choices.contains(text));
            (
                chosen.map(|text| Kind::Str(text.into())),
                format!("`{}`", choices.join("` or `")),
            )
        }
    };
    kind.map(|kind| Node::new(kind, value.span().clone()))
        .ok_or_else(|| Diagnostic::new(format!("`{name}` must be {wanted}")).at(value.span()))
}
