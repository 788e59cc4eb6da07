//! Reads plays and `import_playbook`.

use std::path::Path;
use std::sync::Arc;

use super::args::Call;
use super::catalog::Found;
use super::keywords::{self, IMPORT_PLAYBOOK, PLAY, PROMPT};
use super::paths::{folder_of, not_found, within};
use super::walk::{Fields, PlayState, Walk};
use super::{Context, Play, Prompt, Strategy, Task, directives, vars};
use crate::source::{Diagnostic, Span};
use crate::yaml::{Kind, Map, Node};

impl Strategy {
    const NAMES: [&str; 4] = ["linear", "graph", "free", "host_pinned"];

    pub fn named(name: &str) -> Result<Self, Diagnostic> {
        match directives::unprefixed(name) {
            "linear" => Ok(Self::Linear),
            name if Self::NAMES.contains(&name) => Ok(Self::Graph),
            _ => Err(
                Diagnostic::new(format!("the strategy `{name}` is not supported"))
                    .help("use `linear` or `graph`")
                    .suggest(name, Self::NAMES),
            ),
        }
    }
}

impl Walk<'_> {
    /// `imported` holds the conditions, tags and variables of the imports that led to this file.
    pub(super) fn playbook(
        &mut self,
        root: &Node,
        path: &Path,
        imported: &Context,
    ) -> Vec<Arc<Play>> {
        let mut imported = imported.clone();
        if self.enter(&mut imported, path, root.span()).is_none() {
            return Vec::new();
        }
        if root.is_null() || root.as_seq().is_some_and(<[Node]>::is_empty) {
            self.error(Diagnostic::new("the playbook has no plays").at(root.span()));
        }
        let imported = Arc::new(imported);
        let dir = folder_of(path);
        self.loader.add_plugins_of(&dir);
        let mut plays = Vec::new();
        for entry in self.list(Some(root), "a playbook") {
            self.dir = dir.as_path().into();
            self.play = PlayState::default();
            let read = self.nested(entry.span(), &mut |walk| {
                let map = walk.map(entry, "a play")?;
                match map
                    .named()
                    .find(|(name, ..)| directives::unprefixed(name) == "import_playbook")
                {
                    Some((key, _, file)) => walk.import_playbook(map, key, file, &imported),
                    None => Some(vec![Arc::new(walk.play(entry, map, &imported)?)]),
                }
            });
            plays.extend(read.into_iter().flatten());
        }
        plays
    }

    fn import_playbook(
        &mut self,
        map: &Map,
        key: &str,
        file: &Node,
        imported: &Arc<Context>,
    ) -> Option<Vec<Arc<Play>>> {
        let (fields, rest) = self.split(map, IMPORT_PLAYBOOK);
        for (name, node, _) in rest.into_iter().filter(|(name, ..)| *name != key) {
            self.error(keywords::unknown(name, node, IMPORT_PLAYBOOK));
        }
        let context = self.inherit(imported, &fields);
        self.ok(file
            .text()
            .ok_or_else(|| file.mismatch("`import_playbook`", "a file name")))?;
        let name = self.ok(self.render_text(file, &context))?;
        let mut tried = vec![within(&self.dir, name.trim())];
        let installed = self.in_collections(name.trim(), "playbooks", &context);
        tried.extend(
            installed
                .iter()
                .flat_map(|stem| ["yml", "yaml"].map(|end| stem.with_added_extension(end))),
        );
        let path = tried.iter().find(|path| path.is_file());
        let path =
            self.ok(path
                .ok_or_else(|| not_found(&format!("the playbook `{name}`"), &tried, file.span())))?;
        self.enter(&mut Context::clone(&context), path, file.span())?;
        let root = self.ok(self.loader.file(path))?;
        Some(self.playbook(&root, path, &context))
    }

    pub(super) fn play(&mut self, node: &Node, map: &Map, imported: &Context) -> Option<Play> {
        if map.get("hosts").is_none()
            && map
                .named()
                .any(|(name, ..)| name != "user" && self.loader.find_action(name).is_some())
        {
            let error = Diagnostic::new("a task stands where a play belongs").at(node.span());
            self.error(error.help("a playbook is a list of plays, each with `hosts` and `tasks`"));
            return None;
        }
        let mut fields = self.fields(map, PLAY);
        let play_vars = vars::merged([&self.vars(fields.get("vars")), &*imported.vars]);
        fields.0.retain(|(name, _)| *name != "vars");
        self.play.vars = play_vars.clone();
        let base = Context {
            vars: Arc::default(),
            search_path: [self.dir.to_path_buf()].into(),
            ..imported.clone()
        };
        let vars_prompt: Vec<_> = fields
            .list("vars_prompt")
            .iter()
            .filter_map(|prompt| self.prompt(prompt))
            .collect();
        let vars_files = fields.list("vars_files");
        for entry in &vars_files {
            self.read_ahead(entry, &base);
        }
        let context = self.inherit(&Arc::new(base), &fields);
        let strategy = self.strategy(fields.get("strategy"), &context);
        self.play.is_graph = strategy == Strategy::Graph;
        self.check_batching(&fields);

        // Roles come first, as Ansible lets the imports of every list see their variables.
        let mut tasks = Vec::new();
        for entry in self.list(fields.get("roles"), "`roles`") {
            tasks.extend(self.nested(entry.span(), &mut |walk| walk.play_role(entry, &context)));
        }
        let own_handlers = self.handlers(fields.get("handlers"), &context);
        self.play.handlers.extend(own_handlers);
        let [pre_tasks, own_tasks, post_tasks] = ["pre_tasks", "tasks", "post_tasks"]
            .map(|key| self.items(fields.get(key), &format!("`{key}`"), &context, true));
        tasks.extend(own_tasks);
        self.check_ids(
            &pre_tasks
                .iter()
                .chain(&tasks)
                .chain(&post_tasks)
                .collect::<Vec<_>>(),
        );
        self.check_notified();
        let gather = self.gather(node.span(), &fields, &context);
        let hosts = self.hosts(node, map)?;
        let state = std::mem::take(&mut self.play);
        Some(Play {
            span: node.span().clone(),
            name: fields.take("name"),
            hosts,
            dir: self.dir.clone(),
            strategy,
            serial: fields.take("serial"),
            order: fields.take("order"),
            max_fail_percentage: fields.take("max_fail_percentage"),
            host_limit: fields.take("host_limit"),
            force_handlers: fields.take("force_handlers"),
            gather_facts: fields.take("gather_facts"),
            gather,
            vars: play_vars,
            known_vars: state.vars,
            vars_files,
            vars_prompt,
            roles: state.roles,
            pre_tasks,
            tasks,
            post_tasks,
            handlers: without_repeats(state.handlers),
            pve_tasks: state.pve_tasks,
            context,
        })
    }

    fn hosts(&mut self, play: &Node, map: &Map) -> Option<Node> {
        let hosts = map
            .get("hosts")
            .filter(|hosts| hosts.text() != Some("") && !hosts.one_or_many().is_empty());
        let is_misspelt = || {
            map.named()
                .any(|(name, ..)| crate::source::did_you_mean(name, ["hosts"]).is_some())
        };
        if hosts.is_none() && !is_misspelt() {
            self.error(
                Diagnostic::new("this play has no `hosts`")
                    .at(play.span())
                    .help("name a group, `all` or `localhost`"),
            );
        }
        let hosts = hosts?;
        let mut patterns = self.names(hosts, "hosts");
        if hosts.as_seq().is_some() {
            Some(Node::new(Kind::Seq(patterns), hosts.span().clone()))
        } else {
            patterns.pop()
        }
    }

    fn strategy(&mut self, node: Option<&Node>, context: &Context) -> Strategy {
        let named = node.and_then(|node| {
            let name = self.render_text(node, context);
            self.ok(name
                .and_then(|name| Strategy::named(&name))
                .map_err(|error| error.or_at(node.span())))
        });
        named
            .or(self.loader.options.default_strategy)
            .unwrap_or(Strategy::Linear)
    }

    fn check_batching(&mut self, fields: &Fields) {
        let number = |node: &Node| {
            node.text()?
                .trim()
                .trim_end_matches('%')
                .trim()
                .parse::<f64>()
                .ok()
        };
        for size in fields
            .list("serial")
            .iter()
            .filter(|size| size.is_literal())
        {
            let is_percentage = size.text().is_some_and(|text| text.contains('%'));
            if size.as_int().is_none()
                && !number(size).is_some_and(|size| is_percentage || size.fract() == 0.0)
            {
                self.error(
                    Diagnostic::new("`serial` takes whole numbers and percentages such as `25%`")
                        .at(size.span()),
                );
            }
        }
        if let Some(limit) = fields
            .get("max_fail_percentage")
            .filter(|limit| limit.is_literal())
            && !number(limit).is_some_and(|limit| (0.0..=100.0).contains(&limit))
        {
            self.error(
                Diagnostic::new("`max_fail_percentage` must be a number from 0 to 100")
                    .at(limit.span()),
            );
        }
    }

    /// Checks an entry of `vars_files` and learns its variables, if its name needs no host.
    fn read_ahead(&mut self, entry: &Node, context: &Context) {
        let mut tried = Vec::new();
        for name in self.names(entry, "vars_files") {
            let Ok(name) = self.render_text(&name, context) else {
                return;
            };
            tried.extend([
                within(&self.dir.join("vars"), &name),
                within(&self.dir, &name),
            ]);
        }
        match tried.iter().find(|path| path.is_file()) {
            Some(path) => {
                self.play.vars =
                    vars::merged([&*self.play.vars.clone(), &self.check_var_file(path)])
            }
            // An earlier play may write it, and a host's variables may change a templated name.
            None if entry.is_literal() => {
                self.error_if_strict(not_found("this file of variables", &tried, entry.span()))
            }
            None => {}
        }
    }

    fn prompt(&mut self, node: &Node) -> Option<Prompt> {
        let map = self.map(node, "an entry of `vars_prompt`")?;
        let fields = self.fields(map, PROMPT);
        for (name, value) in fields
            .0
            .iter()
            .filter(|(name, value)| !value.is_literal() && !["prompt", "default"].contains(name))
        {
            self.error(
                Diagnostic::new(format!("a prompt's `{name}` cannot be a template"))
                    .at(value.span()),
            );
        }
        let name = self.ok(fields
            .get("name")
            .ok_or_else(|| Diagnostic::new("this prompt has no `name`").at(node.span())))?;
        let flag = |name| fields.get(name).and_then(Node::as_bool);
        let text = |name| fields.get(name).and_then(Node::text).map(str::to_owned);
        Some(Prompt {
            span: node.span().clone(),
            name: self.variable_name(name)?,
            prompt: fields.take("prompt"),
            default: fields.take("default"),
            private: flag("private").unwrap_or(true),
            confirm: flag("confirm").unwrap_or(false),
            is_unsafe: flag("unsafe").unwrap_or(false),
            encrypt: text("encrypt"),
            salt: text("salt"),
            salt_size: text("salt_size").and_then(|size| size.parse().ok()),
        })
    }

    fn gather(&mut self, play: &Span, fields: &Fields, context: &Context) -> Option<Arc<Task>> {
        if fields.get("gather_facts").and_then(Node::as_bool) == Some(false) {
            return None;
        }
        let mut context = Context {
            run_once: None,
            ..context.clone()
        };
        if context.tags.is_empty() {
            context.tags.push("always".into());
        }
        let given = fields
            .0
            .iter()
            .filter(|(name, _)| ["gather_subset", "gather_timeout", "fact_path"].contains(name));
        let args = given
            .map(|(name, value)| (Node::string(name, value.span().clone()), value.clone()))
            .collect();
        let call = Call {
            name: "gather_facts".into(),
            span: play.clone(),
            found: Found::Spec(self.loader.spec("setup")?),
            args: None,
            layers: vec![Node::new(Kind::Map(Map::new(args)), play.clone())],
        };
        let action = self.action(&call, &context)?;
        if !self.selects(&context) {
            return None;
        }
        let task = Task::bare(play, &call.name, action, Arc::new(context));
        Some(Arc::new(Task {
            name: Some(Node::string("Gathering Facts", play.clone())),
            ..task
        }))
    }

    /// Ansible finds a misspelt handler only once the task has made its change.
    fn check_notified(&mut self) {
        let mut names = indexmap::IndexSet::new();
        for handler in self.play.handlers.iter().chain(&self.play.later_handlers) {
            if !handler
                .name
                .iter()
                .chain(&handler.listen)
                .all(Node::is_literal)
            {
                return;
            }
            names.extend(
                handler
                    .name
                    .iter()
                    .chain(&handler.listen)
                    .filter_map(Node::text)
                    .map(str::to_owned),
            );
            names.insert(handler.title());
        }
        for node in std::mem::take(&mut self.play.notified) {
            let name = node.text().unwrap_or_default();
            let after_role = name.split_once(" : ").map_or(name, |(_, name)| name);
            if !self.play.has_unseen_handlers
                && !names.contains(name)
                && !names.contains(after_role)
            {
                let fault = Diagnostic::new(format!("no handler is named or listens to `{name}`"));
                self.error_if_strict(fault.at(node.span()).suggest(name, &names));
            }
        }
    }
}

/// A role that is used twice brings its handlers twice; the last use counts.
fn without_repeats(handlers: Vec<Arc<Task>>) -> Vec<Arc<Task>> {
    let mut seen = std::collections::HashSet::new();
    let is_new =
        |task: &Arc<Task>| task.context.role.is_none() || seen.insert(task.span.to_string());
    let mut kept: Vec<_> = handlers.into_iter().rev().filter(is_new).collect();
    kept.reverse();
    kept
}
