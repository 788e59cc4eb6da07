//! Roles: first a role is read with all that it depends on, then it is turned into tasks.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::keywords::{self, ROLE};
use super::order::ORDER_KEYWORDS;
use super::role_names::own_collection;
use super::walk::{Fields, Walk};
use super::{Action, ArgumentSpec, Block, Context, Item, Order, Role, Target, Task, vars};
use crate::source::{self, Diagnostic, Span};
use crate::template::{self, Var, Vars};
use crate::yaml::{Map, Node};

const META_KEYS: [&str; 5] = [
    "allow_duplicates",
    "argument_specs",
    "collections",
    "dependencies",
    "galaxy_info",
];

/// A role as an entry of `roles` or `dependencies`, or an import or include, asks for it.
pub(super) struct RoleUse {
    target: Target,
    span: Span,
    /// The entry's keywords, except `vars`.
    fields: Fields,
    vars: Vars,
    params: Vars,
    is_included: bool,
}

impl RoleUse {
    pub fn included(target: Target, span: &Span) -> Self {
        Self {
            target,
            span: span.clone(),
            fields: Fields::default(),
            vars: Vars::new(),
            params: Vars::new(),
            is_included: true,
        }
    }

    /// Uses with the same fingerprint count as one.
    fn fingerprint(&self, path: &Path) -> String {
        let json = |node: &Node| template::to_json(&template::literal(node));
        let sorted = |vars: &Vars| {
            let raw = vars.iter().filter_map(|(name, var)| {
                if let Var::Raw(node) = var {
                    Some((name.clone(), json(node)))
                } else {
                    None
                }
            });
            raw.collect::<std::collections::BTreeMap<_, _>>()
        };
        let keywords = ["when", "tags"]
            .map(|name| self.fields.list(name).iter().map(json).collect::<Vec<_>>());
        format!(
            "{:?}",
            (
                path,
                &self.target.files,
                self.is_included,
                sorted(&self.params),
                sorted(&self.vars),
                keywords
            )
        )
    }
}

/// A role's files, found and read.
pub(super) struct LoadedRole {
    pub path: PathBuf,
    using: RoleUse,
    dependencies: Vec<LoadedRole>,
    collections: Vec<Arc<str>>,
    allow_duplicates: bool,
    argument_spec: Option<Arc<ArgumentSpec>>,
    defaults: Vars,
    vars: Vars,
    /// With those of its dependencies.
    exported_defaults: Arc<Vars>,
    exported_vars: Arc<Vars>,
}

impl Walk<'_> {
    /// An entry of a play's `roles`.
    pub(super) fn play_role(&mut self, entry: &Node, context: &Arc<Context>) -> Option<Item> {
        let mut using = self.role_entry(entry, context, self.play.is_graph)?;
        using.target.public = Some(true);
        let order = self.order(&using.fields, true);
        let name = using.target.name.clone();
        let role = self.load_role(using, context);
        let body = role
            .map(|role| self.use_role(&role, context))
            .unwrap_or_default();
        Some(Block::of(entry.span(), Some(name), order, body).into())
    }

    /// Any key that is no keyword is a parameter. So are `id`, `after` and `needs` unless `ordered`.
    fn role_entry(&mut self, entry: &Node, context: &Context, ordered: bool) -> Option<RoleUse> {
        let (mut fields, params) = entry
            .as_map()
            .map(|map| self.split(map, ROLE))
            .unwrap_or_default();
        let name = if entry.as_map().is_some() {
            fields.get("role").or(fields.get("name"))
        } else {
            Some(entry)
        };
        let name = name.filter(|name| name.text().is_some()).cloned();
        let name = self.ok(name.ok_or_else(|| {
            Diagnostic::new("this entry names no role")
                .at(entry.span())
                .help("add `role: NAME`")
        }))?;
        let mut using = RoleUse::included(Target::default(), name.span());
        for (param, key, value) in params {
            self.check_templates(value);
            if param.starts_with("with_")
                || ["loop", "notify", "register", "tasks_from"].contains(&param)
            {
                let warning =
                    Diagnostic::new(format!("`{param}` is only a variable here, not a keyword"));
                source::warn(
                    warning
                        .at(key.span())
                        .help("use `include_role` or `import_role` among the tasks"),
                );
            } else if let Some(keyword) = source::did_you_mean(
                param,
                [
                    "when",
                    "tags",
                    "vars",
                    "become",
                    "become_user",
                    "delegate_to",
                ],
            ) {
                let warning =
                    Diagnostic::new(format!("`{param}` is passed to the role as a variable"));
                source::warn(warning.at(key.span()).help(format!(
                    "did you mean `{keyword}`? If not, move it under `vars`"
                )));
            }
            using.params.insert(param.into(), Var::Raw(value.clone()));
        }
        if !ordered {
            fields.0.retain(|(name, _)| !ORDER_KEYWORDS.contains(name));
            using.params.extend(
                ORDER_KEYWORDS.iter().filter_map(|name| {
                    Some((Arc::from(*name), Var::Raw(entry.get(name)?.clone())))
                }),
            );
        }
        using.vars = self.vars(fields.get("vars"));
        fields.0.retain(|(name, _)| *name != "vars");
        using.target.name = self.ok(self.render_text(&name, context))?;
        Some(RoleUse {
            fields,
            is_included: false,
            ..using
        })
    }

    pub(super) fn load_role(&mut self, using: RoleUse, context: &Context) -> Option<LoadedRole> {
        let span = using.span.clone();
        self.visits += 1;
        let path = self.ok(self.find_role(&using.target.name, context, &span))?;
        // An import of a role's other task file is no cycle, so only dependencies are held to this.
        if !using.is_included
            && context
                .trail
                .iter()
                .rev()
                .take_while(|step| step.is_dir())
                .any(|step| **step == *path)
        {
            self.error(
                Diagnostic::new(format!("the role `{}` depends on itself", using.target)).at(&span),
            );
            return None;
        }
        self.loader.add_plugins_of(&path);
        let meta = self
            .role_file(&path, "meta", None, &span)
            .and_then(|file| self.ok(self.loader.file(&file)));
        let meta = meta
            .filter(|meta| !meta.is_null())
            .and_then(|meta| self.map(&meta, "a role's meta file").cloned())
            .unwrap_or_default();
        for (name, key, _) in meta.named().filter(|(name, ..)| !META_KEYS.contains(name)) {
            let error = Diagnostic::new(format!("`{name}` is not supported in a role's meta file"))
                .at(key.span());
            self.error(
                error
                    .help(format!("the keys are {}", META_KEYS.join(", ")))
                    .suggest(name, META_KEYS),
            );
        }
        let mut inside = Context {
            collections: own_collection(&path).into_iter().collect(),
            ..context.clone()
        };
        if let Some(collections) = meta.get("collections") {
            self.collections(collections, &mut inside);
        }
        inside.trail.push(path.as_path().into());
        let mut dependencies = Vec::new();
        for entry in self.list(meta.get("dependencies"), "`dependencies`") {
            dependencies.extend(self.nested(entry.span(), &mut |walk| {
                let using = walk.role_entry(entry, &inside, false)?;
                walk.load_role(using, &inside)
            }));
        }
        let [tasks_from, vars_from, defaults_from, _] = &using.target.files;
        let [defaults, vars] =
            [("defaults", defaults_from), ("vars", vars_from)].map(|(folder, name)| {
                let file = self.role_file(&path, folder, name.as_deref(), &span);
                file.map(|file| self.role_vars(&file, 0))
                    .unwrap_or_default()
            });
        let duplicates = meta.get("allow_duplicates").filter(|flag| !flag.is_null());
        let duplicates = duplicates.and_then(|flag| {
            self.ok(keywords::convert(
                "allow_duplicates",
                keywords::KeywordType::Flag,
                flag,
            ))
        });
        let validates = using.target.validate != Some(false);
        Some(LoadedRole {
            exported_defaults: vars::merged(
                dependencies
                    .iter()
                    .map(|role| &*role.exported_defaults)
                    .chain([&defaults]),
            ),
            exported_vars: vars::merged(
                dependencies
                    .iter()
                    .map(|role| &*role.exported_vars)
                    .chain([&vars]),
            ),
            argument_spec: if validates {
                self.argument_spec(&path, &meta, tasks_from.as_deref())
            } else {
                None
            },
            allow_duplicates: using
                .target
                .allow_duplicates
                .or(duplicates.and_then(|flag| flag.as_bool()))
                .unwrap_or(false),
            collections: inside.collections,
            path,
            using,
            dependencies,
            defaults,
            vars,
        })
    }

    fn argument_spec(
        &mut self,
        role: &Path,
        meta: &Map,
        tasks_from: Option<&str>,
    ) -> Option<Arc<ArgumentSpec>> {
        let file = ["yml", "yaml"].map(|end| role.join("meta/argument_specs").with_extension(end));
        let specs = match file.iter().find(|file| file.is_file()) {
            Some(file) => self
                .ok(self.loader.file(file))?
                .get("argument_specs")?
                .clone(),
            None => meta.get("argument_specs")?.clone(),
        };
        let entry_point = tasks_from.unwrap_or("main");
        let spec = specs.get(entry_point).filter(|spec| !spec.is_null())?;
        self.ok(ArgumentSpec::read(entry_point, spec)).map(Arc::new)
    }

    /// A block for each dependency, then one for the role itself. Its handlers join the play's.
    pub(super) fn use_role(&mut self, loaded: &LoadedRole, parent: &Arc<Context>) -> Vec<Item> {
        let using = &loaded.using;
        let span = &loaded.using.span;
        let role = Arc::new(self.role(loaded, parent.role.as_deref()));
        if using.target.public == Some(true) {
            self.play.roles.push(role.clone());
        }
        let outside = Context {
            role: Some(role.clone()),
            collections: loaded.collections.clone(),
            ..Context::clone(parent)
        };
        let context = self.inherit(&Arc::new(outside), &using.fields);
        let mut items: Vec<_> = loaded
            .dependencies
            .iter()
            .flat_map(|dependency| self.use_role(dependency, &context))
            .collect();

        let [tasks_from, .., handlers_from] = &using.target.files;
        if let Some(file) = self.role_file(&loaded.path, "handlers", handlers_from.as_deref(), span)
        {
            let root = self.ok(self.loader.file(&file));
            let context = self.in_file(&context, &file);
            let handlers = self.handlers(root.as_ref(), &context);
            self.play.handlers.extend(handlers);
        }
        let mut body = Vec::from_iter(
            loaded
                .argument_spec
                .as_ref()
                .and_then(|spec| self.argument_check(spec, &context)),
        );
        if let Some(file) = self.role_file(&loaded.path, "tasks", tasks_from.as_deref(), span) {
            let mut context = Context::clone(&context);
            if self.enter(&mut context, &file, span).is_some() {
                body.extend(self.task_file(&file, &context));
            }
        }
        let block = Block::of(span, Some(role.name.to_string()), Order::default(), body);
        items.push(
            Block {
                role: Some(role),
                ..block
            }
            .into(),
        );
        items
    }

    fn role(&self, loaded: &LoadedRole, parent: Option<&Role>) -> Role {
        let using = &loaded.using;
        let lineage_defaults = vars::merged(
            parent
                .map(|role| &*role.lineage_defaults)
                .into_iter()
                .chain([&loaded.defaults]),
        );
        let inherited_vars = || parent.map(|role| &*role.lineage_vars).into_iter();
        let once = || {
            self.loader
                .role_uses
                .borrow_mut()
                .insert_full(using.fingerprint(&loaded.path))
                .0
        };
        let nearest = parent.map(|role| (role.name.clone(), role.path.clone()));
        Role {
            name: using.target.name.as_str().into(),
            path: loaded.path.as_path().into(),
            parents: nearest
                .into_iter()
                .chain(parent.iter().flat_map(|role| role.parents.clone()))
                .collect(),
            once: (!loaded.allow_duplicates).then(once),
            defaults: vars::merged([&*loaded.exported_defaults, &*lineage_defaults]),
            vars: vars::merged(inherited_vars().chain([&*loaded.exported_vars, &using.vars])),
            params: vars::merged(
                parent
                    .map(|role| &*role.params)
                    .into_iter()
                    .chain([&using.params]),
            ),
            exported_defaults: loaded.exported_defaults.clone(),
            exported_vars: loaded.exported_vars.clone(),
            lineage_defaults,
            lineage_vars: vars::merged(inherited_vars().chain([&using.vars, &loaded.vars])),
        }
    }

    fn argument_check(&self, spec: &Arc<ArgumentSpec>, context: &Context) -> Option<Item> {
        let mut context = context.clone();
        context.tags.push("always".into());
        if !self.selects(&context) {
            return None;
        }
        let action = Action::CheckArguments(spec.clone());
        let task = Task::bare(
            &spec.span,
            "validate_argument_spec",
            action,
            Arc::new(context),
        );
        Some(Item::Task(Arc::new(Task {
            name: Some(Node::string(&spec.title, spec.span.clone())),
            ..task
        })))
    }
}
