//! Reads tasks and blocks.

use std::sync::Arc;

use super::args::Call;
use super::catalog::Found;
use super::keywords::{self, BLOCK, HANDLER, IMPORT, INCLUDE, TASK};
use super::walk::{Fields, Walk};
use super::{Action, Block, Context, Item, Loop, Order, Task, tags, vars};
use crate::source::{self, Diagnostic};
use crate::yaml::{Map, Node};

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
            let mut read = |walk: &mut Self| {
                walk.without_quoting(hide, &mut |walk| walk.item(node, parent, top_level))
            };
            items.extend(self.nested(node.span(), &mut read));
        }
        items
    }

    /// Handlers are a flat list, so their blocks only lend keywords.
    pub(super) fn handlers(
        &mut self,
        list: Option<&Node>,
        parent: &Arc<Context>,
    ) -> Vec<Arc<Task>> {
        let outside = std::mem::replace(&mut self.in_handlers, true);
        let mut handlers = Vec::new();
        for item in self.items(list, "`handlers`", parent, false) {
            item.each_task(&mut |task| handlers.push(task.clone()));
        }
        self.in_handlers = outside;
        handlers
    }

    fn item(&mut self, node: &Node, parent: &Arc<Context>, top_level: bool) -> Option<Item> {
        let wrong = || {
            node.mismatch("a task", "a map")
                .help("write a module's name, a colon and its arguments")
        };
        let map = self.ok(node.as_map().ok_or_else(wrong))?;
        if ["block", "rescue", "always"]
            .iter()
            .any(|key| map.get(key).is_some())
        {
            return Some(self.block(node, map, parent, top_level).into());
        }
        let tally = self.tally();
        let (call, action_key) = self.call(node, map);
        let place = match call.as_ref().map(|call| &call.found) {
            Some(Found::Directive(directive)) if directive.name.starts_with("import") => IMPORT,
            Some(Found::Directive(directive)) if directive.name.starts_with("include") => INCLUDE,
            _ => TASK,
        };
        let place = if self.in_handlers && place != IMPORT {
            place | HANDLER
        } else {
            place
        };
        let (mut fields, mut rest) = self.split(map, place);
        rest.retain(|(name, ..)| Some(*name) != action_key);
        let with: Vec<_> = rest
            .extract_if(.., |(name, ..)| {
                name.starts_with("with_") && place & IMPORT == 0
            })
            .collect();
        for extra in rest {
            self.unknown_key(extra, call.as_ref(), place);
        }
        if let Some(local) = fields.get("local_action") {
            fields.0.insert(
                0,
                (
                    "delegate_to",
                    Node::string("localhost", local.span().clone()),
                ),
            );
        }
        let order = self.order(&fields, top_level);
        let looping = self.looping(&fields, &with);
        let parent = &match looping {
            Some(_) => parent.optional(),
            None => parent.clone(),
        };
        if place & (IMPORT | INCLUDE) != 0 {
            // What is wrong with the tasks that it brings is their own affair.
            self.survey(node.span(), call.as_ref(), None, tally);
        }
        let placeholder = |order: Order| {
            let name = fields.get("name").and_then(Node::text).map(str::to_owned);
            if !top_level {
                return None;
            }
            Some(Block::of(node.span(), name, order, Vec::new()).into())
        };
        let task = match &call {
            Some(call) if place & IMPORT != 0 => {
                let body = self.import(call, &fields, parent).unwrap_or_default();
                let name = fields
                    .get("name")
                    .and_then(Node::text)
                    .unwrap_or(&call.name)
                    .to_owned();
                return Some(Block::of(node.span(), Some(name), order, body).into());
            }
            Some(call) if place & INCLUDE != 0 => self.include_task(node, call, &fields, parent),
            Some(call) => self.module_task(node, call, &fields, parent),
            None => {
                self.inherit(parent, &fields);
                None
            }
        };
        let action = task.as_ref().map(|task| &task.action);
        self.survey(node.span(), call.as_ref(), action, tally);
        let Some(task) = task.map(|task| self.complete(task, &fields, looping)) else {
            return placeholder(order);
        };
        let task = Arc::new(Task {
            order: order.clone(),
            ..task
        });
        if matches!(task.action, Action::Module(spec, _) if spec.kind == pvbook_converge::Kind::Pve)
        {
            self.play.pve_tasks.push(task.clone());
        }
        if self.selects(&task.context) {
            Some(Item::Task(task))
        } else {
            placeholder(order)
        }
    }

    /// Whether `--tags` and `--skip-tags` let a task run. They do not apply to handlers.
    pub(super) fn selects(&self, context: &Context) -> bool {
        self.in_handlers
            || context.ignores_tags
            || tags::selected(&context.tags, &self.loader.options)
    }

    fn block(&mut self, node: &Node, map: &Map, parent: &Arc<Context>, top_level: bool) -> Block {
        let fields = self.fields(map, BLOCK);
        for (name, key, _) in map
            .named()
            .filter(|(name, ..)| matches!(*name, "rescue" | "always"))
        {
            if map.get("block").is_none() {
                let error =
                    Diagnostic::new(format!("`{name}` has no `block` beside it")).at(key.span());
                self.error(
                    error.help("remove the `-` before it, and indent it level with `block`"),
                );
            } else if self.in_handlers {
                let error = Diagnostic::new(format!("a block of handlers cannot have `{name}`"))
                    .at(key.span());
                self.error(error.help(
                    "move the block to a file, and make the handler an `include_tasks` of it",
                ));
            }
        }
        let context = self.inherit(parent, &fields);
        let name = fields.get("name").and_then(Node::text).map(str::to_owned);
        let order = self.order(&fields, top_level);
        let mut items = |key, context: &Arc<Context>| {
            self.items(fields.get(key), &format!("`{key}`"), context, false)
        };
        let body = items("block", &context);
        let rescue = items("rescue", &context.optional());
        let always = items("always", &context);
        Block {
            rescue,
            always,
            ..Block::of(node.span(), name, order, body)
        }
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

    /// Adds the keywords that belong to the task alone.
    fn complete(&mut self, task: Task, fields: &Fields, looping: Option<Loop>) -> Task {
        for (name, needs) in [("delay", &["until", "retries"][..]), ("poll", &["async"])] {
            if let Some(value) = fields.get(name)
                && needs.iter().all(|other| fields.get(other).is_none())
            {
                source::warn(
                    Diagnostic::new(format!(
                        "`{name}` does nothing without `{}`",
                        needs.join("` or `")
                    ))
                    .at(value.span()),
                );
            }
        }
        let unpolled = fields.get("poll").filter(|poll| poll.as_int() == Some(0));
        let detached = fields
            .get("async")
            .is_some_and(|limit| limit.as_int().is_some_and(|limit| limit > 0));
        if let (Action::Module(spec, _), Some(poll), true) = (&task.action, unpolled, detached)
            && let Err(error) = pvbook_modules::check_unpolled(spec)
        {
            let mut refusal = Diagnostic::new(error.message()).at(poll.span());
            if let Some(fix) = error.fix() {
                refusal = refusal.help(fix);
            }
            self.error(refusal);
        }
        if let (Action::Meta(_), Some(looping)) = (&task.action, &looping) {
            self.error(Diagnostic::new("meta cannot loop").at(looping.items.span()));
        }
        Task {
            name: fields.take("name"),
            looping,
            register: fields
                .take("register")
                .and_then(|name| self.variable_name(&name)),
            changed_when: fields.list("changed_when"),
            failed_when: fields.list("failed_when"),
            until: fields.list("until"),
            retries: fields.take("retries"),
            delay: fields.take("delay"),
            async_limit: fields
                .take("async")
                .filter(|limit| limit.as_int() != Some(0)),
            poll: fields.take("poll"),
            listen: fields
                .take("listen")
                .map(|topics| self.names(&topics, "listen"))
                .unwrap_or_default(),
            ..task
        }
    }

    pub(super) fn variable_name(&mut self, node: &Node) -> Option<Arc<str>> {
        let name = node.text().unwrap_or_default();
        self.ok(vars::check_name(name, node)).map(|()| name.into())
    }
}
