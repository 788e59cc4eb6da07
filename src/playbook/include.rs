//! Imports, which are expanded while loading, and includes, which the runner expands.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use pvbook_converge::boolean;

use super::args::Call;
use super::catalog::Found;
use super::keywords::{self, BLOCK, KeywordType};
use super::paths::{folder_of, not_found, within};
use super::role::RoleUse;
use super::walk::{Fields, Walk};
use super::{Action, Context, Include, Item, Loader, Play, Role, RoleOptions, Task, survey, vars};
use crate::source::{Diagnostic, Span};
use crate::template::Vars;
use crate::yaml::{Kind, Node};

/// What an include names once its templates are rendered. Hosts with equal targets run the same tasks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Target {
    pub(super) name: String,
    /// `tasks_from`, `vars_from`, `defaults_from` and `handlers_from`.
    pub(super) files: [Option<String>; 4],
    /// What the templated tags of `apply` rendered to.
    tags: Vec<String>,
    pub(super) public: Option<bool>,
    pub(super) allow_duplicates: Option<bool>,
    pub(super) validate: Option<bool>,
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// What a dynamic include adds to a play.
pub struct Included {
    pub items: Vec<Item>,
    /// To go after the play's handlers.
    pub handlers: Vec<Arc<Task>>,
    /// To go after [`Play::roles`].
    pub roles: Vec<Arc<Role>>,
}

impl Include {
    /// `render` gives a template's value as text.
    pub fn resolve<E>(
        &self,
        render: &mut dyn FnMut(&Node) -> Result<String, E>,
    ) -> Result<Target, E> {
        let mut tags = Vec::new();
        for tag in &self.late_tags {
            // A list renders as `['a', 'b']`.
            let rendered = render(tag)?;
            let names = rendered
                .split(',')
                .map(|name| name.trim_matches([' ', '[', ']', '\'']));
            tags.extend(names.filter(|name| !name.is_empty()).map(str::to_owned));
        }
        let mut text = |node: Option<&Node>| match node {
            Some(node) if node.is_literal() => Ok(node.text().map(str::to_owned)),
            Some(node) => render(node).map(Some),
            None => Ok(None),
        };
        let name = text(Some(&self.target))?
            .unwrap_or_default()
            .trim()
            .to_owned();
        let Some(role) = &self.role else {
            return Ok(Target {
                name,
                tags,
                ..Target::default()
            });
        };
        let files = [
            text(role.tasks_from.as_ref())?,
            text(role.vars_from.as_ref())?,
            text(role.defaults_from.as_ref())?,
            text(role.handlers_from.as_ref())?,
        ];
        let mut flag =
            |node: &Option<Node>| Ok(text(node.as_ref())?.and_then(|text| boolean(&text)));
        Ok(Target {
            name,
            files,
            tags,
            public: flag(&role.public)?,
            allow_duplicates: flag(&role.allow_duplicates)?,
            validate: flag(&role.rolespec_validate)?,
        })
    }
}

impl Loader {
    /// Loads what the dynamic include `task` names. Its tasks see `loop_vars` as include parameters.
    pub fn include(
        &self,
        play: &Play,
        task: &Task,
        target: &Target,
        loop_vars: Vars,
        as_handler: bool,
    ) -> Result<Included, Vec<Diagnostic>> {
        let (Action::Include(include), Some(outer)) = (&task.action, &task.outer) else {
            return Err(vec![
                Diagnostic::new("this task is not an include").at(&task.span),
            ]);
        };
        let mut context = Context::clone(outer);
        if !loop_vars.is_empty() {
            context.include_params = vars::merged([&*outer.include_params, &loop_vars]);
        }
        context.ignores_tags |= as_handler;
        context.is_optional = true;
        let mut walk = Walk::new(self, &play.dir);
        walk.looks_ahead = false;
        walk.play.vars = play.known_vars.clone();
        walk.play.roles = play.roles.clone();
        let (items, _) = walk
            .expand(include, target, context, true)
            .unwrap_or_default();
        let handlers = std::mem::take(&mut walk.play.handlers);
        let roles = walk.play.roles.drain(..).skip(play.roles.len()).collect();
        walk.finish(Included {
            items,
            handlers,
            roles,
        })
    }
}

impl Walk<'_> {
    pub(super) fn import(
        &mut self,
        call: &Call,
        fields: &Fields,
        parent: &Arc<Context>,
    ) -> Option<Vec<Item>> {
        let context = Arc::unwrap_or_clone(self.inherit(parent, fields));
        let include = self.include_args(call, &context)?;
        let target = include.resolve(&mut |node| self.render_text(node, &context));
        let target = self.ok(target)?;
        Some(self.expand(&include, &target, context, false)?.0)
    }

    /// An include's keywords are its own. Only its `vars`, and those under `apply`, reach its tasks.
    pub(super) fn include_task(
        &mut self,
        node: &Node,
        call: &Call,
        fields: &Fields,
        parent: &Arc<Context>,
    ) -> Option<Task> {
        let mut outer = Context::clone(parent);
        outer.include_params =
            vars::merged([&*parent.include_params, &self.vars(fields.get("vars"))]);
        if let Some(collections) = fields.get("collections") {
            self.collections(collections, &mut outer);
        }
        let outer = Arc::new(outer);
        let context = self.inherit(&outer, fields);
        let include = self.include_args(call, &context)?;
        if self.looks_ahead {
            let ahead = if self.is_optional(&context) {
                outer.optional()
            } else {
                outer.clone()
            };
            self.look_ahead(&include, &ahead, !context.when.is_empty());
        }
        Some(Task {
            outer: Some(outer),
            ..Task::bare(node.span(), &call.name, Action::Include(include), context)
        })
    }

    fn include_args(&mut self, call: &Call, context: &Context) -> Option<Include> {
        let is_role =
            matches!(call.found, Found::Directive(directive) if directive.name.ends_with("_role"));
        if is_role && self.in_handlers {
            self.error(
                Diagnostic::new(format!("{} cannot be a handler", call.name))
                    .at(&call.span)
                    .help("use `include_tasks`"),
            );
            return None;
        }
        let args = self.args(call, context).named;
        let mut get = |name: &str, takes| {
            let value = args.get(name).filter(|value| !value.is_null())?;
            self.ok(keywords::convert(name, takes, value))
        };
        let role = is_role.then(|| RoleOptions {
            tasks_from: get("tasks_from", KeywordType::Text),
            vars_from: get("vars_from", KeywordType::Text),
            defaults_from: get("defaults_from", KeywordType::Text),
            handlers_from: get("handlers_from", KeywordType::Text),
            public: get("public", KeywordType::Flag),
            allow_duplicates: get("allow_duplicates", KeywordType::Flag),
            rolespec_validate: get("rolespec_validate", KeywordType::Flag),
        });
        let key = if is_role { "name" } else { "file" };
        let apply = get("apply", KeywordType::Other);
        let target = get(key, KeywordType::Text);
        if args.get(key).is_none_or(Node::is_null) {
            self.error(
                Diagnostic::new(format!("{} needs the argument `{key}`", call.name)).at(&call.span),
            );
        }
        let mut apply = apply
            .and_then(|apply| self.applied(&apply))
            .unwrap_or_default();
        let mut late_tags = Vec::new();
        if let Some((_, tags)) = apply.0.iter_mut().find(|(name, _)| *name == "tags") {
            let plain;
            (plain, late_tags) = tags
                .one_or_many()
                .iter()
                .cloned()
                .partition(Node::is_literal);
            *tags = Node::new(Kind::Seq(plain), tags.span().clone());
        }
        Some(Include {
            target: target?,
            role,
            apply,
            late_tags,
        })
    }

    fn applied(&mut self, apply: &Node) -> Option<Fields> {
        let map = self.map(apply, "`apply`")?;
        let fields = self.fields(map, BLOCK);
        self.order(&fields, false);
        for (name, value) in fields
            .0
            .iter()
            .filter(|(name, _)| ["block", "rescue", "always"].contains(name))
        {
            self.error(Diagnostic::new(format!("`apply` cannot hold `{name}`")).at(value.span()));
        }
        Some(fields)
    }

    /// Checks what an include will load, if that is plain already, and keeps none of it.
    fn look_ahead(&mut self, include: &Include, outer: &Context, conditional: bool) {
        let is_tag = |node: &Node| include.late_tags.iter().any(|tag| tag.id() == node.id());
        let Ok(target) = include.resolve(&mut |node| is_tag(node).then(String::new).ok_or(()))
        else {
            self.play.has_unseen_handlers = true;
            if self.loader.options.surveys {
                let files = survey::possible_files(include, outer);
                if files.is_empty() {
                    let place = include.target.span().to_string();
                    self.loader
                        .surveyed
                        .borrow_mut()
                        .unread_includes
                        .insert(place);
                }
                for file in files {
                    let target = Target {
                        name: file.to_string_lossy().into_owned(),
                        ..Target::default()
                    };
                    self.look_into(include, &target, &outer.optional(), true);
                }
            }
            return;
        };
        self.look_into(include, &target, outer, conditional);
    }

    fn look_into(
        &mut self,
        include: &Include,
        target: &Target,
        outer: &Context,
        conditional: bool,
    ) {
        let span = include.target.span();
        // Once for each include is enough, and ends the recursion of a file that includes itself.
        if !self.play.looked_into.insert((
            format!("{span} {target}"),
            outer.role.as_ref().map(|role| role.path.clone()),
        )) {
            return;
        }
        let found = match include.role {
            Some(_) => self.find_role(&target.name, outer, span).map(drop),
            None => self.find_tasks(&target.name, outer, span).map(drop),
        };
        match found {
            // An earlier task may be about to make it.
            Err(missing) if conditional || Path::new(&target.name).is_absolute() => {
                return self.error_if_strict(missing);
            }
            Err(missing) => return self.error(missing),
            Ok(()) => {}
        }
        let handlers = self.play.handlers.len();
        let roles = self.play.roles.len();
        let in_handlers = std::mem::replace(&mut self.in_handlers, false);
        let was_ahead = std::mem::replace(&mut self.is_ahead, true);
        self.expand(include, target, outer.clone(), true);
        self.in_handlers = in_handlers;
        self.is_ahead = was_ahead;
        let later = self.play.handlers.split_off(handlers);
        self.play.later_handlers.extend(later);
        self.play.roles.truncate(roles);
    }

    fn expand(
        &mut self,
        include: &Include,
        target: &Target,
        mut context: Context,
        dynamic: bool,
    ) -> Option<(Vec<Item>, PathBuf)> {
        let span = include.target.span();
        if dynamic {
            context = Arc::unwrap_or_clone(self.inherit(&Arc::new(context), &include.apply));
            context
                .tags
                .extend(target.tags.iter().map(|tag| Arc::from(tag.as_str())));
            // A dynamic include may come back to a file, as a `when` can end that.
            context.imports_from = context.trail.len();
        }
        if include.role.is_some() {
            let mut target = target.clone();
            target.public.get_or_insert(!dynamic);
            target.allow_duplicates.get_or_insert(true);
            let role = self.load_role(RoleUse::included(target, span), &context)?;
            let path = role.path.clone();
            return Some((self.use_role(&role, &Arc::new(context)), path));
        }
        let path = self.ok(self.find_tasks(&target.name, &context, span))?;
        if dynamic && !self.is_ahead {
            self.loader.refresh(&path);
        }
        self.enter(&mut context, &path, span)?;
        Some((self.task_file(&path, &context), path))
    }

    pub(super) fn task_file(&mut self, path: &Path, context: &Context) -> Vec<Item> {
        let Some(root) = self.ok(self.loader.file(path)) else {
            return Vec::new();
        };
        let context = self.in_file(context, path);
        self.items(Some(&root), "a file of tasks", &context, false)
    }

    /// `context` with the search path of a task in the file `path`.
    pub(super) fn in_file(&self, context: &Context, path: &Path) -> Arc<Context> {
        let roles = context.role.iter().flat_map(|role| {
            std::iter::once(&role.path).chain(role.parents.iter().map(|(_, path)| path))
        });
        let mut folders: Vec<_> = roles
            .map(|path| path.to_path_buf())
            .chain([folder_of(path), self.dir.to_path_buf()])
            .collect();
        folders.dedup();
        let search_path = folders.into();
        Arc::new(Context {
            search_path,
            ..context.clone()
        })
    }

    /// Beside the including file, then beside those that led to it, then in the role and the playbook's folder.
    fn find_tasks(
        &self,
        name: &str,
        context: &Context,
        span: &Span,
    ) -> Result<PathBuf, Diagnostic> {
        let beside =
            std::iter::once(span.path()).chain(context.trail.iter().rev().map(|path| &**path));
        let role = context
            .role
            .iter()
            .flat_map(|role| [role.path.join("tasks"), role.path.to_path_buf()]);
        let folders = beside
            .filter(|path| !path.is_dir())
            .map(folder_of)
            .chain(role)
            .chain([self.dir.to_path_buf(), self.dir.join("tasks")]);
        let mut tried = indexmap::IndexSet::new();
        for path in folders.map(|folder| within(&folder, name)) {
            if path.is_file() {
                return Ok(path);
            }
            tried.insert(path);
        }
        Err(not_found(
            &format!("the task file `{name}`"),
            &Vec::from_iter(tried),
            span,
        ))
    }
}
