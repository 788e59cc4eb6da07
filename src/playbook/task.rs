//! Reads tasks and blocks.

use std::sync::Arc;

use pvbook_converge::Kind as ModuleKind;

use super::args::Call;
use super::catalog::Found;
use super::directives::META_ACTIONS;
use super::keywords::{self, BLOCK, HANDLER, IMPORT, INCLUDE, LOOP_CONTROL, Places, TASK};
use super::walk::{Extra, Fields, Walk};
use super::{Action, Args, Block, Context, External, Item, Loop, Meta, Order, Task, tags, vars};
use crate::source::{self, Diagnostic, Span, did_you_mean};
use crate::template;
use crate::yaml::{Kind, Map, Node};

impl Block {
    pub(super) fn of(span: &Span, name: Option<String>, order: Order, body: Vec<Item>) -> Self {
        Self { span: span.clone(), name, order, body, rescue: Vec::new(), always: Vec::new(), role: None }
    }
}

impl From<Block> for Item {
    fn from(block: Block) -> Self {
        Self::Block(Arc::new(block))
    }
}

impl Task {
    pub(super) fn bare(span: &Span, action_name: &str, action: Action, context: Arc<Context>) -> Self {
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
}

impl Walk<'_> {
    pub(super) fn items(
        &mut self,
        list: Option<&Node>,
        what: &str,
        parent: &Arc<Context>,
        top_level: bool,
    ) -> Vec<Item> {
        let mut items = Vec::new();
        for node in self.list(list, what).iter().filter(|node| !node.is_null()) {
            let no_log = node.get("no_log").or(parent.no_log.as_ref());
            let hide = no_log.is_some_and(|no_log| keywords::flag(no_log) != Some(false));
            let mut read =
                |walk: &mut Self| walk.hiding(hide, &mut |walk| walk.item(node, parent, top_level));
            items.extend(self.nested(node.span(), &mut read));
        }
        items
    }

    /// Handlers are a flat list, so their blocks only lend keywords.
    pub(super) fn handlers(&mut self, list: Option<&Node>, parent: &Arc<Context>) -> Vec<Arc<Task>> {
        let outside = std::mem::replace(&mut self.in_handlers, true);
        let mut handlers = Vec::new();
        for item in self.items(list, "`handlers`", parent, false) {
            item.each_task(&mut |task| handlers.push(task.clone()));
        }
        self.in_handlers = outside;
        handlers
    }

    fn item(&mut self, node: &Node, parent: &Arc<Context>, top_level: bool) -> Option<Item> {
        let wrong =
            || node.mismatch("a task", "a map").help("write a module's name, a colon and its arguments");
        let map = self.ok(node.as_map().ok_or_else(wrong))?;
        if ["block", "rescue", "always"].iter().any(|key| map.get(key).is_some()) {
            return Some(self.block(node, map, parent, top_level).into());
        }
        let (call, action_key) = self.call(node, map);
        let place = match call.as_ref().map(|call| &call.found) {
            Some(Found::Directive(directive)) if directive.name.starts_with("import") => IMPORT,
            Some(Found::Directive(directive)) if directive.name.starts_with("include") => INCLUDE,
            _ => TASK,
        };
        let place = if self.in_handlers && place != IMPORT { place | HANDLER } else { place };
        let (mut fields, mut rest) = self.split(map, place);
        rest.retain(|(name, ..)| Some(*name) != action_key);
        let with: Vec<_> =
            rest.extract_if(.., |(name, ..)| name.starts_with("with_") && place & IMPORT == 0).collect();
        rest.into_iter().for_each(|extra| self.stray_key(extra, call.as_ref(), place));
        if let Some(local) = fields.get("local_action") {
            fields.0.insert(0, ("delegate_to", Node::string("localhost", local.span().clone())));
        }
        let order = self.order(&fields, top_level);
        let looping = self.looping(&fields, &with);
        let placeholder = |order: Order| {
            let name = fields.get("name").and_then(Node::text).map(str::to_owned);
            top_level.then(|| Block::of(node.span(), name, order, Vec::new()).into())
        };
        let task = match call {
            Some(call) if place & IMPORT != 0 => {
                let body = self.import(&call, &fields, parent).unwrap_or_default();
                let name = fields.get("name").and_then(Node::text).unwrap_or(&call.name).to_owned();
                return Some(Block::of(node.span(), Some(name), order, body).into());
            }
            Some(call) if place & INCLUDE != 0 => self.include_task(node, &call, &fields, parent),
            Some(call) => self.module_task(node, &call, &fields, parent),
            None => {
                self.inherit(parent, &fields);
                None
            }
        };
        match task.map(|task| self.complete(task, &fields, looping)) {
            Some(task) if self.selects(&task.context) => Some(Item::Task(Arc::new(Task { order, ..task }))),
            _ => placeholder(order),
        }
    }

    /// Whether tags let a task run. They have no hold on handlers.
    pub(super) fn selects(&self, context: &Context) -> bool {
        self.in_handlers || context.ignores_tags || tags::selected(&context.tags, &self.loader.options)
    }

    fn block(&mut self, node: &Node, map: &Map, parent: &Arc<Context>, top_level: bool) -> Block {
        let fields = self.fields(map, BLOCK);
        for (name, key, _) in map.named().filter(|(name, ..)| matches!(*name, "rescue" | "always")) {
            if map.get("block").is_none() {
                let error = Diagnostic::new(format!("`{name}` has no `block` beside it")).at(key.span());
                self.error(error.help("remove the `-` before it, and indent it level with `block`"));
            } else if self.in_handlers {
                let error =
                    Diagnostic::new(format!("a block of handlers cannot have `{name}`")).at(key.span());
                self.error(
                    error.help("move the block to a file, and make the handler an `include_tasks` of it"),
                );
            }
        }
        let context = self.inherit(parent, &fields);
        let name = fields.get("name").and_then(Node::text).map(str::to_owned);
        let order = self.order(&fields, top_level);
        let [body, rescue, always] = ["block", "rescue", "always"]
            .map(|key| self.items(fields.get(key), &format!("`{key}`"), &context, false));
        Block { rescue, always, ..Block::of(node.span(), name, order, body) }
    }

    /// The task's action, and the key that names it if that is no keyword.
    fn call<'n>(&mut self, node: &Node, map: &'n Map) -> (Option<Call>, Option<&'n str>) {
        let spelt_out = ["action", "local_action"].map(|key| map.get(key));
        let (written, key) = match spelt_out {
            [Some(_), Some(second)] => {
                self.error(
                    Diagnostic::new("a task cannot have both `action` and `local_action`").at(second.span()),
                );
                (None, None)
            }
            [Some(value), None] | [None, Some(value)] => (self.ok(spelt_out_action(value)), None),
            [None, None] => match self.action_key(map) {
                Some((name, key, value)) => {
                    (Some((name.to_owned(), key.span().clone(), vec![value.clone()])), Some(name))
                }
                None => {
                    let error = Diagnostic::new("this task has no module").at(node.span());
                    self.error(error.help("check for a stray `-` before the module's name"));
                    (None, None)
                }
            },
        };
        let Some((name, span, layers)) = written else { return (None, key) };
        let args = map.get("args").cloned();
        if key == Some("hosts") {
            self.error(
                Diagnostic::new("a play stands where a task belongs")
                    .at(&span)
                    .help("use `import_playbook` for a file of plays"),
            );
            return (None, key);
        }
        let found =
            self.loader.find_action(&name).map_or_else(|| self.loader.unknown_action(&name, &span), Ok);
        (self.ok(found).map(|found| Call { name: name.into(), span, found, args, layers }), key)
    }

    /// Of the keys that are no keywords: a known module, else the one least like a misspelt keyword.
    fn action_key<'n>(&self, map: &'n Map) -> Option<Extra<'n>> {
        const ANY_TASK: Places = TASK | HANDLER;
        let others = || {
            map.named()
                .filter(|(name, ..)| keywords::find(name, ANY_TASK).is_none() && !name.starts_with("with_"))
        };
        others()
            .find(|(name, ..)| self.loader.find_action(name).is_some())
            .or_else(|| {
                others().find(|(name, ..)| did_you_mean(name, keywords::names(ANY_TASK | BLOCK)).is_none())
            })
            .or_else(|| others().last())
    }

    fn stray_key(&mut self, (name, key, _): Extra<'_>, call: Option<&Call>, place: Places) {
        let error = keywords::unknown(name, key, place);
        self.error(match call {
            Some(Call { found: Found::Spec(spec), name: module, .. }) if spec.param(name).is_some() => {
                error.help(format!("it is an argument of {module}; indent it under `{module}:`"))
            }
            Some(call) if self.loader.find_action(name).is_some() => {
                Diagnostic::new(format!("this task has two modules, `{}` and `{name}`", call.name))
                    .at(key.span())
                    .help("start a new task with `- `")
            }
            _ => error,
        });
    }

    fn module_task(
        &mut self,
        node: &Node,
        call: &Call,
        fields: &Fields,
        parent: &Arc<Context>,
    ) -> Option<Task> {
        let context = self.inherit(parent, fields);
        let action = self.action(call, &context)?;
        Some(Task::bare(node.span(), &call.name, action, context))
    }

    pub(super) fn action(&mut self, call: &Call, context: &Context) -> Option<Action> {
        let args = self.args(call, context);
        Some(match &call.found {
            Found::Spec(spec) if spec.kind == ModuleKind::Engine => Action::Builtin(spec, args),
            Found::Spec(spec) => Action::Module(spec, args),
            Found::Library(path) if pvbook_modules::needs_ansible(path) => {
                if !self.loader.options.ansible_fallback {
                    let error = Diagnostic::new(format!("the module `{}` needs Ansible", call.name))
                        .at(&call.span)
                        .cause(format!("{} imports ansible.module_utils", source::shown(path)))
                        .help("with --ansible-fallback your installed Ansible runs it");
                    self.error(error);
                }
                Action::External(External::Ansible, args)
            }
            Found::Library(path) => Action::External(External::Library(path.clone()), args),
            Found::Ansible => Action::External(External::Ansible, args),
            Found::Directive(_) => Action::Meta(self.meta(call, &args, context)?),
        })
    }

    fn meta(&mut self, call: &Call, args: &Args, context: &Context) -> Option<Meta> {
        let value = args.named.get("action");
        let name = value.and_then(Node::text).unwrap_or_default().trim();
        let names = META_ACTIONS.map(|(name, _)| name);
        let error = match META_ACTIONS.iter().find(|(known, _)| *known == name).map(|(_, meta)| *meta) {
            Some(Meta::FlushHandlers) if self.in_handlers => {
                Diagnostic::new("a handler cannot flush handlers")
            }
            Some(Meta::EndRole) if context.role.is_none() || self.in_handlers => {
                Diagnostic::new("`end_role` works only among a role's tasks")
            }
            Some(meta) => return Some(meta),
            None => Diagnostic::new(format!("meta has no action `{name}`"))
                .help(format!("the actions are {}", names.join(", ")))
                .suggest(name, names),
        };
        self.error(error.at(value.map_or(&call.span, Node::span)));
        None
    }

    /// Adds the keywords that belong to the task alone.
    fn complete(&mut self, task: Task, fields: &Fields, looping: Option<Loop>) -> Task {
        for (name, needs) in [("delay", &["until", "retries"][..]), ("poll", &["async"])] {
            if let Some(value) =
                fields.get(name).filter(|_| needs.iter().all(|other| fields.get(other).is_none()))
            {
                source::warn(
                    Diagnostic::new(format!("`{name}` does nothing without `{}`", needs.join("` or `")))
                        .at(value.span()),
                );
            }
        }
        if let (Action::Meta(_), Some(looping)) = (&task.action, &looping) {
            self.error(Diagnostic::new("meta cannot loop").at(looping.items.span()));
        }
        Task {
            name: fields.take("name"),
            looping,
            register: fields.take("register").and_then(|name| self.variable_name(&name)),
            changed_when: fields.list("changed_when"),
            failed_when: fields.list("failed_when"),
            until: fields.list("until"),
            retries: fields.take("retries"),
            delay: fields.take("delay"),
            async_limit: fields.take("async").filter(|limit| limit.as_int() != Some(0)),
            poll: fields.take("poll"),
            listen: fields.take("listen").map(|topics| self.names(&topics, "listen")).unwrap_or_default(),
            ..task
        }
    }

    pub(super) fn variable_name(&mut self, node: &Node) -> Option<Arc<str>> {
        let name = node.text().unwrap_or_default();
        self.ok(vars::check_name(name, node)).map(|()| name.into())
    }

    fn looping(&mut self, fields: &Fields, with: &[Extra<'_>]) -> Option<Loop> {
        let control = fields.get("loop_control").and_then(|control| self.map(control, "`loop_control`"));
        let control = control.map(|control| self.fields(control, LOOP_CONTROL)).unwrap_or_default();
        if let Some((_, key, _)) = with.get(usize::from(fields.get("loop").is_none())) {
            self.error(Diagnostic::new("this task has two loops").at(key.span()));
        }
        let (items, lookup) = match (with.first(), fields.get("loop")) {
            (Some((name, key, terms)), _) => (*terms, Some(self.lookup(name, key, terms))),
            (None, Some(items))
                if items.as_seq().is_none() && (items.is_literal() || items.as_map().is_some()) =>
            {
                let help = if items.as_map().is_some() {
                    "use `with_dict`, or the `dict2items` filter"
                } else {
                    "to use a variable, write \"{{ name }}\""
                };
                self.error(items.mismatch("`loop`", "a list").help(help));
                return None;
            }
            (None, Some(items)) => (items, None),
            (None, None) => {
                if let Some(control) = fields.get("loop_control") {
                    source::warn(
                        Diagnostic::new("`loop_control` does nothing without a loop").at(control.span()),
                    );
                }
                return None;
            }
        };
        let [var, index_var] = ["loop_var", "index_var"].map(|key| self.variable_name(control.get(key)?));
        Some(Loop {
            items: items.clone(),
            lookup,
            var: var.unwrap_or_else(|| "item".into()),
            index_var,
            label: control.take("label"),
            pause: control.take("pause"),
            extended: control.take("extended"),
            extended_allitems: control.take("extended_allitems"),
            break_when: control.list("break_when"),
        })
    }

    fn lookup(&mut self, keyword: &str, key: &Node, terms: &Node) -> Arc<str> {
        const COMMON: [&str; 10] = [
            "with_dict",
            "with_fileglob",
            "with_first_found",
            "with_indexed_items",
            "with_items",
            "with_list",
            "with_nested",
            "with_sequence",
            "with_subelements",
            "with_together",
        ];
        let name = keyword.strip_prefix("with_").unwrap_or(keyword);
        if !template::has_lookup(name) {
            let error = Diagnostic::new(format!("`{keyword}` needs a lookup `{name}`, and there is none"));
            self.error(error.at(key.span()).suggest(keyword, COMMON));
        } else if terms.is_null() {
            self.error(Diagnostic::new(format!("`{keyword}` has nothing to loop over")).at(key.span()));
        }
        self.check_templates(terms);
        name.into()
    }
}

/// `action: copy src=a`, or a map with `module`: the module's name, its place and its arguments.
fn spelt_out_action(value: &Node) -> Result<(String, Span, Vec<Node>), Diagnostic> {
    let line = value.get("module").unwrap_or(value);
    let text =
        line.as_str().ok_or_else(|| value.mismatch("an action", "text or a map with `module`"))?.trim_start();
    let (name, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    let rest = if matches!(line.kind(), Kind::Unsafe(_)) {
        Kind::Unsafe(rest.into())
    } else {
        Kind::Str(rest.into())
    };
    let mut layers = vec![Node::new(rest, line.span().clone())];
    if let Some(map) = value.as_map() {
        let own = map.iter().filter(|(key, _)| !matches!(key.as_str(), Some("module" | "args")));
        layers.insert(0, Node::new(Kind::Map(Map::new(own.cloned().collect())), value.span().clone()));
        layers.extend(map.get("args").cloned());
    }
    Ok((name.to_owned(), line.span().narrow(name), layers))
}
