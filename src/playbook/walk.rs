//! The state of one pass over a playbook or an include, and the reading of keywords that all
//! levels share.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use indexmap::IndexMap;

use super::keywords::{self, KeywordType, Places};
use super::{Context, Loader, Role, Task, vars};
use crate::source::{self, Diagnostic, Span};
use crate::template::{self, Scope, Templar, Value, Var, Vars};
use crate::yaml::{Kind, Map, Node};

/// Files and roles inside one another, through imports, includes and dependencies.
const MAX_INCLUDE_DEPTH: usize = 128;
/// The same and blocks together, within one load. This bounds the stack.
const MAX_NESTING: usize = 160;
/// Plays, roles and tasks once imports are written out.
const MAX_ITEMS: usize = 100_000;
/// Imports and uses of roles, each of which costs a search of the disk.
const MAX_VISITS: usize = 10_000;
pub(super) const MAX_ERRORS: usize = 200;

pub(super) struct Walk<'a> {
    pub loader: &'a Loader,
    /// `playbook_dir`.
    pub dir: Arc<Path>,
    pub play: PlayState,
    /// Whether the tasks being read are handlers.
    pub in_handlers: bool,
    /// Whether to look inside dynamic includes whose target is plainly written.
    pub looks_ahead: bool,
    /// Whether the tasks being read are inside such an include, and will be thrown away.
    pub is_ahead: bool,
    /// What has been checked, so that a file imported many times costs little and is blamed once.
    checked: HashSet<(PathBuf, usize, usize)>,
    pub template_files: HashSet<PathBuf>,
    errors: IndexMap<String, Diagnostic>,
    /// Counts each error as often as it is met.
    pub error_count: usize,
    /// How many arguments that only Ansible takes have been met.
    pub unsupported_arguments: usize,
    nesting: usize,
    items: usize,
    pub visits: usize,
    is_too_large: bool,
}

/// What the tasks of the current play add to it.
#[derive(Default)]
pub(super) struct PlayState {
    /// The play's variables that need no host.
    pub vars: Arc<Vars>,
    pub handlers: Vec<Arc<Task>>,
    pub roles: Vec<Arc<Role>>,
    pub is_graph: bool,
    /// An earlier `meta` may have ended the play for a host.
    pub may_have_ended: bool,
    /// Handlers may turn up that cannot be seen offline.
    pub has_unseen_handlers: bool,
    /// The handlers of roles that are included dynamically.
    pub later_handlers: Vec<Arc<Task>>,
    pub notified: Vec<Node>,
    pub pve_tasks: Vec<Arc<Task>>,
    /// The place and role of each dynamic include that has been checked.
    pub looked_into: HashSet<(String, Option<Arc<Path>>)>,
}

/// A map's keywords, checked and converted. One whose value is null counts as not given.
#[derive(Default)]
pub(super) struct Fields(pub Vec<(&'static str, Node)>);

impl Fields {
    pub fn get(&self, name: &str) -> Option<&Node> {
        self.0
            .iter()
            .find(|(known, _)| *known == name)
            .map(|(_, value)| value)
    }

    pub fn take(&self, name: &str) -> Option<Node> {
        self.get(name).cloned()
    }

    pub fn list(&self, name: &str) -> Vec<Node> {
        self.get(name)
            .map(Node::one_or_many)
            .unwrap_or_default()
            .to_vec()
    }
}

/// An entry of a map that is none of its keywords: the name, the key and the value.
pub(super) type Extra<'n> = (&'n str, &'n Node, &'n Node);

impl<'a> Walk<'a> {
    pub fn new(loader: &'a Loader, dir: &Path) -> Self {
        Self {
            loader,
            dir: dir.into(),
            play: PlayState::default(),
            in_handlers: false,
            looks_ahead: true,
            is_ahead: false,
            checked: HashSet::new(),
            template_files: HashSet::new(),
            errors: IndexMap::new(),
            error_count: 0,
            unsupported_arguments: 0,
            nesting: 0,
            items: 0,
            visits: 0,
            is_too_large: false,
        }
    }

    pub fn finish<T>(self, loaded: T) -> Result<T, Vec<Diagnostic>> {
        let mut errors: Vec<_> = self.errors.into_values().collect();
        if errors.is_empty() {
            return Ok(loaded);
        }
        let mut files = indexmap::IndexSet::new();
        errors.sort_by_cached_key(|error| {
            error.span.as_ref().map(|span| {
                (
                    files.insert_full(span.path().to_owned()).0,
                    span.range().start,
                )
            })
        });
        if errors.len() >= MAX_ERRORS {
            errors.push(Diagnostic::new(format!(
                "stopped looking after {MAX_ERRORS} errors"
            )));
        }
        Err(errors)
    }

    pub fn error(&mut self, error: Diagnostic) {
        self.error_count += 1;
        if self.errors.len() < MAX_ERRORS {
            self.errors.entry(error.to_string()).or_insert(error);
        }
    }

    /// Reports a fault that a run might never reach: as an error under `strict`, and otherwise as a warning.
    pub fn error_if_strict(&mut self, fault: Diagnostic) {
        if self.loader.options.strict {
            self.error(fault)
        } else {
            source::warn(fault)
        }
    }

    pub fn ok<T>(&mut self, result: Result<T, Diagnostic>) -> Option<T> {
        result.map_err(|error| self.error(error)).ok()
    }

    /// Runs `read`, and if `hide` is set keeps the errors that it finds from quoting the source.
    pub fn without_quoting<T>(&mut self, hide: bool, read: &mut dyn FnMut(&mut Self) -> T) -> T {
        let before = self.errors.len();
        let value = read(self);
        if hide {
            for error in self.errors.values_mut().skip(before) {
                *error = error.clone().unquoted();
            }
        }
        value
    }

    /// True only the first time that it is asked about this place.
    pub fn is_first_check(&mut self, span: &Span) -> bool {
        self.checked
            .insert((span.path().to_owned(), span.range().start, span.range().end))
    }

    /// Counts one more play, role or task, and reads it unless a limit has been passed.
    pub fn nested<T>(
        &mut self,
        span: &Span,
        read: &mut dyn FnMut(&mut Self) -> Option<T>,
    ) -> Option<T> {
        if self.is_too_large || self.errors.len() >= MAX_ERRORS {
            return None;
        }
        self.items += 1;
        let passed = if self.items > MAX_ITEMS {
            Some(format!(
                "more than {MAX_ITEMS} tasks once imports and roles are written out"
            ))
        } else if self.visits > MAX_VISITS {
            Some(format!("more than {MAX_VISITS} imports and uses of roles"))
        } else if self.nesting >= MAX_NESTING {
            Some(format!(
                "blocks, imports and roles nested more than {MAX_NESTING} deep"
            ))
        } else {
            None
        };
        if let Some(limit) = passed {
            self.is_too_large = true;
            self.error(
                Diagnostic::new("the playbook is too large")
                    .at(span)
                    .cause(format!("it has {limit}")),
            );
            return None;
        }
        self.nesting += 1;
        let value = read(self);
        self.nesting -= 1;
        value
    }

    /// Notes that `context` goes into a file, unless that is too deep or would never end.
    pub fn enter(&mut self, context: &mut Context, path: &Path, span: &Span) -> Option<()> {
        if context
            .trail
            .iter()
            .skip(context.imports_from)
            .any(|step| **step == *path)
        {
            let error = Diagnostic::new(format!("{} imports itself", source::shown(path))).at(span);
            self.error(
                error.help(
                    "to repeat tasks until a condition holds, use `include_tasks` with `when`",
                ),
            );
            return None;
        }
        if context.trail.len() >= MAX_INCLUDE_DEPTH {
            self.error(
                Diagnostic::new("includes are nested too deeply")
                    .at(span)
                    .cause(format!("the limit is {MAX_INCLUDE_DEPTH} files"))
                    .help("a file that includes itself needs a `when` that ends it"),
            );
            return None;
        }
        self.visits += 1;
        context.trail.push(path.into());
        Some(())
    }

    pub fn map<'n>(&mut self, node: &'n Node, what: &str) -> Option<&'n Map> {
        self.ok(node.as_map().ok_or_else(|| node.mismatch(what, "a map")))
    }

    /// A list's items. Null is an empty list.
    pub fn list<'n>(&mut self, node: Option<&'n Node>, what: &str) -> &'n [Node] {
        let Some(node) = node.filter(|node| !node.is_null()) else {
            return &[];
        };
        let wrong = || {
            node.mismatch(what, "a list")
                .help("start each entry with `- `")
        };
        self.ok(node.as_seq().ok_or_else(wrong)).unwrap_or_default()
    }

    /// Splits a map into the keywords of `place` and all else.
    pub fn split<'n>(&mut self, map: &'n Map, place: Places) -> (Fields, Vec<Extra<'n>>) {
        let mut fields = Fields::default();
        let mut rest = Vec::new();
        for (name, key, value) in map.named() {
            match keywords::find(name, place) {
                None => rest.push((name, key, value)),
                Some(_) if value.is_null() => {}
                Some(keyword) => {
                    self.check_keyword(name, keyword.takes, value);
                    let value = self.ok(keywords::convert(name, keyword.takes, value));
                    if let Some(value) = value {
                        fields.0.push((keyword.name, value));
                    }
                }
            }
        }
        (fields, rest)
    }

    /// The keywords of a map that may hold nothing else.
    pub fn fields(&mut self, map: &Map, place: Places) -> Fields {
        let (fields, rest) = self.split(map, place);
        for (name, key, _) in rest {
            self.error(keywords::unknown(name, key, place));
        }
        fields
    }

    fn check_keyword(&mut self, name: &str, takes: KeywordType, value: &Node) {
        const READ_ELSEWHERE: &[&str] = &[
            "action",
            "always",
            "args",
            "block",
            "handlers",
            "local_action",
            "loop_control",
            "post_tasks",
            "pre_tasks",
            "rescue",
            "roles",
            "tasks",
            "vars_prompt",
        ];
        if takes == KeywordType::Conditions {
            self.check_conditions(name, value);
        } else if name == "name" {
            // A name that does not render is shown as it was written.
            for fault in template::check(value) {
                self.error_if_strict(fault);
            }
        } else if !READ_ELSEWHERE.contains(&name) {
            self.check_templates(value);
        }
    }

    pub fn check_templates(&mut self, node: &Node) {
        if !node.is_literal() && self.is_first_check(node.span()) {
            for error in template::check(node) {
                self.error(error);
            }
        }
    }

    pub fn check_conditions(&mut self, name: &str, value: &Node) {
        if !self.is_first_check(value.span()) {
            return;
        }
        for condition in value.one_or_many() {
            match condition.kind() {
                Kind::Map(_) => self.error(
                    condition
                        .mismatch(&format!("`{name}`"), "an expression")
                        .help("put quotes around one that holds `: `"),
                ),
                Kind::Seq(_) => self
                    .error(condition.mismatch(&format!("each entry of `{name}`"), "an expression")),
                _ => {
                    for error in template::check_expression(condition) {
                        self.error(error);
                    }
                }
            }
        }
    }

    /// Variables are lazy, so a bad template in a file of them may never be met.
    pub fn check_var_file(&mut self, path: &Path) -> Vars {
        let Some(node) = self.ok(self.loader.file(path)) else {
            return Vars::new();
        };
        if !node.is_literal() && self.is_first_check(node.span()) {
            for fault in template::check(&node) {
                self.error_if_strict(fault);
            }
        }
        self.ok(vars::from_node(&node, "a file of variables"))
            .unwrap_or_default()
    }

    /// The value of a `vars` keyword.
    pub fn vars(&mut self, node: Option<&Node>) -> Vars {
        let Some(node) = node else { return Vars::new() };
        for (name, key, _) in node
            .one_or_many()
            .iter()
            .filter_map(Node::as_map)
            .flat_map(Map::named)
        {
            self.ok(vars::check_name(name, key));
        }
        self.ok(vars::from_node(node, "`vars`")).unwrap_or_default()
    }

    /// Renders what must be known before any host is.
    pub fn render(&self, node: &Node, context: &Context) -> Result<Value, Diagnostic> {
        if node.is_literal() {
            return Ok(template::literal(node));
        }
        let role = context.role.as_deref();
        let roles = &self.play.roles;
        let path = |path: &Path| Var::Data(Value::from(path.display().to_string()));
        let mut magic = Vars::from_iter([("playbook_dir".into(), path(&self.dir))]);
        if let Some(role) = role {
            for name in Role::VARIABLES {
                let value = role.variable(name);
                magic.extend(value.map(|value| (name.into(), Var::Data(value))));
            }
        }
        let layers = (roles.iter().map(|role| &*role.exported_defaults))
            .chain(role.map(|role| &*role.defaults))
            .chain([&*self.play.vars])
            .chain(roles.iter().map(|role| &*role.exported_vars))
            .chain(role.map(|role| &*role.vars))
            .chain([&*context.vars])
            .chain(role.map(|role| &*role.params))
            .chain([
                &*context.include_params,
                &*self.loader.options.extra_vars,
                &magic,
            ]);
        let scope: Rc<dyn Scope> = Rc::new(Arc::unwrap_or_clone(vars::merged(layers)));
        // As under `--sim`, so that loading runs no program.
        Templar::new(true).render(node, &scope).map_err(|error| match error {
            template::Error::Failed(error) => error,
            template::Error::Undefined { problem: error, .. } | template::Error::Undetermined(error) => error.help(
                "this is needed while loading, when only `vars`, `vars_files`, role variables and -e are known; \
                 `include_tasks` and `include_role` can use a host's variables",
            ),
            template::Error::Aborted(_) => Diagnostic::new("this cannot be known while loading").at(node.span()),
        })
    }

    pub fn render_text(&self, node: &Node, context: &Context) -> Result<String, Diagnostic> {
        match node.literal_text() {
            Some(text) => Ok(text.to_owned()),
            None => self
                .render(node, context)
                .map(|value| template::to_text(&value)),
        }
    }
}
