//! Ansible's order of precedence, as a [`Scope`].

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use indexmap::IndexSet;

use super::written::Version;
use super::{BatchVars, Level, PlayVars, RunVars, TaskVars, UnknownVars, secret};
use crate::inventory::HostId;
use crate::playbook::{Action, Context, Role, Task};
use crate::schedule::Place;
use crate::source::Diagnostic;
use crate::template::{self, Abort, Scope, Templar, Value, Var, Vars};

/// Why a lookup gave up on the whole expression. It travels in an [`Abort`].
#[derive(Debug, Clone)]
pub enum Unavailable {
    /// The host in this slot has not reached the task yet.
    Peer(usize),
    /// The variable comes from an undetermined task.
    Undetermined(String),
    /// A file of variables is broken.
    Broken(Diagnostic),
}

impl From<Unavailable> for Abort {
    fn from(unavailable: Unavailable) -> Self {
        Self(Rc::new(unavailable))
    }
}

/// Loop variables, on top of those of the includes around the task.
pub struct Locals {
    pub vars: Vec<(Arc<str>, Var)>,
    pub outer: Option<Rc<Locals>>,
}

/// Where in a running batch a view looks from.
#[derive(Clone)]
pub struct Viewpoint {
    pub batch: Rc<BatchVars>,
    pub place: Rc<Place>,
    /// The host that runs the task.
    pub viewer: HostId,
}

#[derive(Clone)]
pub struct View {
    pub run: Rc<RunVars>,
    /// Absent in `hostvars`, which has no play variables.
    pub play: Option<Rc<PlayVars>>,
    pub context: Option<Arc<Context>>,
    pub host: Option<HostId>,
    /// A delegate that is in no inventory has no `host`, but the variables of the group `all`.
    pub is_outside_inventory: bool,
    /// Without one, everything that has been written is seen.
    pub viewpoint: Option<Viewpoint>,
    pub locals: Option<Rc<Locals>>,
    /// What the running task has written so far.
    pub pending: Option<Rc<RefCell<TaskVars>>>,
    /// Names that tasks yet to run may write, on any host.
    pub unknown: Option<Rc<TaskVars>>,
    /// The subfolder in which the task's kind of file is kept.
    pub folder: &'static str,
    /// Set while a secret is being rendered in order to hide it.
    hiding: bool,
}

impl View {
    pub fn new(run: &Rc<RunVars>, play: Option<&Rc<PlayVars>>, host: Option<HostId>) -> Self {
        Self {
            run: run.clone(),
            play: play.cloned(),
            context: None,
            host,
            is_outside_inventory: false,
            viewpoint: None,
            locals: None,
            pending: None,
            unknown: None,
            folder: "files",
            hiding: false,
        }
    }

    /// Looking ahead must not run a `pipe` lookup or make a password, so it renders as a simulation does.
    pub fn templar(&self) -> Templar {
        Templar::new(self.run.simulated || self.unknown.is_some()).forecasting(self.run.forecasting)
    }

    /// The same view with a task's own variables, role and search path.
    pub fn of_task(mut self, task: &Task) -> Self {
        self.context = Some(task.context.clone());
        self.folder = match &task.action {
            Action::Module(spec, _) if spec.name == "template" => "templates",
            Action::Builtin(spec, _) if spec.name == "include_vars" => "vars",
            _ => "files",
        };
        self
    }

    pub fn scope(&self) -> Rc<dyn Scope> {
        Rc::new(self.clone())
    }

    /// The same task's view on another host, which must have come as far. `None` is a host in no inventory.
    pub fn on(&self, host: Option<HostId>) -> Result<Self, Unavailable> {
        if host == self.host {
            return Ok(self.clone());
        }
        if let Some(Viewpoint { batch, place, .. }) = &self.viewpoint
            && let Some(slot) = host.and_then(|host| batch.slot(host))
            && !batch.schedule.borrow().has_reached(slot, place)
        {
            return Err(Unavailable::Peer(slot));
        }
        Ok(Self {
            host,
            is_outside_inventory: host.is_none(),
            pending: None,
            ..self.clone()
        })
    }

    /// A variable's value, if the user or a task has given it one: no default is filled in.
    pub fn given(&self, name: &str) -> Result<Option<Value>, template::Error> {
        let value = match self
            .find(name)
            .map_err(|unavailable| template::Error::Aborted(unavailable.into()))?
        {
            None => None,
            Some(Var::Data(value) | Var::Secret(value, _)) => Some(value),
            Some(Var::Raw(node)) if node.is_literal() && !node.span().source().is_secret() => {
                Some(template::literal(&node))
            }
            Some(Var::Raw(_)) => self.templar().variable(
                name,
                &Self {
                    hiding: true,
                    ..self.clone()
                }
                .scope(),
            )?,
        };
        Ok(value
            .filter(|value| !template::is_omit(value))
            .inspect(|value| secret::hide_if_secret(name, value)))
    }

    /// The variable as it stands in a file or on the command line. Facts and results have no such form.
    pub fn as_written(&self, name: &str) -> Option<crate::yaml::Node> {
        match self.find(name) {
            Ok(Some(Var::Raw(node))) => Some(node),
            _ => None,
        }
    }

    /// Which kinds of variable an undetermined task may have set on this host, without their names being known.
    pub fn unknown_vars(&self) -> UnknownVars {
        let written = self.run.written.borrow();
        let own = self.host.and_then(|host| written.get(host.index()));
        own.into_iter()
            .chain(self.unknown.as_deref())
            .map(|written| written.unknown_vars)
            .max()
            .unwrap_or_default()
    }

    fn sees(&self, at: &Place) -> bool {
        let Some(Viewpoint {
            batch,
            place,
            viewer,
        }) = &self.viewpoint
        else {
            return true;
        };
        if at.node == place.node {
            // In lock-step, a peer's result of this very task shows once it is in, as in Ansible.
            *at < **place || batch.lockstep && *at == **place
        } else if self.host == Some(*viewer) {
            batch.graph.precedes(at.node, place.node)
        } else {
            batch.graph.precedes_anywhere(at.node, place.node)
        }
    }

    fn newest<'a>(&self, versions: &'a [Version]) -> Option<&'a Version> {
        versions
            .iter()
            .rev()
            .find(|version| version.at.as_ref().is_none_or(|at| self.sees(at)))
    }

    /// Visits the stores that tasks write to, oldest first.
    fn each_store(&self, visit: &mut dyn FnMut(&TaskVars)) {
        let Some(host) = self.host else { return };
        let written = self.run.written.borrow();
        let pending = self.pending.as_ref().map(|pending| pending.borrow());
        let stores = [
            written.get(host.index()),
            self.unknown.as_deref(),
            pending.as_deref(),
        ];
        for store in stores.into_iter().flatten() {
            visit(store);
        }
    }

    fn written(&self, name: &str) -> Option<Version> {
        let mut found: Option<Version> = None;
        self.each_store(&mut |store| {
            if let Some(version) = self.newest(store.versions(name))
                && found
                    .as_ref()
                    .is_none_or(|found| found.level <= version.level)
            {
                found = Some(version.clone());
            }
        });
        found
    }

    /// `ansible_facts`: the facts without their prefix.
    pub(super) fn facts(&self) -> Result<Var, Unavailable> {
        if self.unknown_vars() != UnknownVars::None {
            return Err(Unavailable::Undetermined("ansible_facts".into()));
        }
        let mut facts = std::collections::BTreeMap::new();
        let mut secret = std::collections::HashMap::new();
        self.each_store(&mut |store| {
            for (name, versions) in store.iter() {
                let levels = versions.partition_point(|version| version.level == Level::Fact);
                if let Some(Version {
                    value: Some(var), ..
                }) = self.newest(&versions[..levels])
                    && let Some(value) = var.data()
                {
                    if let Var::Secret(_, texts) = var {
                        secret.extend(texts.iter().map(|(text, origin)| (text.clone(), *origin)));
                    }
                    let short = name
                        .strip_prefix("ansible_")
                        .filter(|short| *short != "local");
                    facts.insert(short.unwrap_or(name).to_owned(), value.clone());
                }
            }
        });
        Ok(if secret.is_empty() {
            Var::Data(facts.into())
        } else {
            Var::Secret(facts.into(), secret.into())
        })
    }

    pub(super) fn role(&self) -> Option<&Arc<Role>> {
        self.context.as_ref()?.role.as_ref()
    }

    fn locals(&self) -> impl Iterator<Item = &(Arc<str>, Var)> {
        std::iter::successors(self.locals.as_deref(), |locals| locals.outer.as_deref())
            .flat_map(|locals| &locals.vars)
    }

    /// The layers above `set_fact`, highest first.
    fn parameters(&self) -> impl Iterator<Item = &Vars> {
        let included = self
            .context
            .as_ref()
            .map(|context| &*context.include_params);
        [
            Some(&*self.run.extra),
            included,
            self.role().map(|role| &*role.params),
        ]
        .into_iter()
        .flatten()
    }

    /// Asks the layers between `include_vars` and facts, highest first.
    fn in_play<T>(&self, ask: &mut dyn FnMut(&Vars) -> Option<T>) -> Option<T> {
        let play = self.play.as_ref()?;
        let files = play.files.borrow();
        let files = files
            .get(&self.host)
            .or_else(|| files.get(&None))
            .into_iter()
            .flatten();
        let roles = play.roles.borrow();
        let prompted = play.prompted.borrow();
        let own = self
            .context
            .iter()
            .map(|context| &context.vars)
            .chain(self.role().map(|role| &role.vars));
        let shared = own
            .chain(roles.iter().rev().map(|role| &role.exported_vars))
            .chain(files.rev());
        shared
            .map(|vars| &**vars)
            .chain([&*prompted, &*play.play.vars])
            .find_map(ask)
    }

    /// Asks the layers below facts, highest first.
    fn in_defaults<T>(
        &self,
        ask: &mut dyn FnMut(&Vars) -> Option<T>,
    ) -> Result<Option<T>, Unavailable> {
        let inventory = self.run.inventory.borrow();
        let layers = match self.host {
            Some(host) => Some(inventory.layers(host)),
            None if self.is_outside_inventory => Some(inventory.layers_of_all().map(Rc::from)),
            None => None,
        };
        let layers = layers.transpose().map_err(Unavailable::Broken)?;
        let roles = self.play.as_ref().map(|play| play.roles.borrow());
        let exported = roles
            .iter()
            .flat_map(|roles| roles.iter().rev())
            .map(|role| &role.exported_defaults);
        let inventory = layers.iter().flat_map(|layers| layers.iter().rev());
        Ok(inventory
            .chain(self.role().map(|role| &role.defaults))
            .chain(exported)
            .find_map(|vars| ask(vars)))
    }

    fn find(&self, name: &str) -> Result<Option<Var>, Unavailable> {
        if let Some((_, var)) = self.locals().find(|(local, _)| **local == *name) {
            return Ok(Some(var.clone()));
        }
        if name == "ansible_facts" && self.host.is_some() {
            return self.facts().map(Some);
        }
        if let Some(value) = self.magic(name) {
            return Ok(Some(Var::Data(value)));
        }
        let mut ask = |vars: &Vars| vars.get(name).cloned();
        if let Some(var) = self.parameters().find_map(ask) {
            return Ok(Some(var));
        }
        let written = self.written(name);
        if written
            .as_ref()
            .is_none_or(|version| version.level == Level::Fact)
            && let Some(var) = self.in_play(&mut ask)
        {
            return Ok(Some(var));
        }
        match written {
            Some(version) => version
                .value
                .map(Some)
                .ok_or_else(|| Unavailable::Undetermined(name.to_owned())),
            None => self.in_defaults(&mut ask),
        }
    }
}

impl Scope for View {
    fn get(&self, name: &str) -> Result<Option<Var>, Abort> {
        let found = self.find(name)?;
        if found.is_some() && !self.hiding && secret::is_secret(name) {
            // An error shows when the caller renders the variable itself.
            drop(self.given(name));
        }
        if found.is_some() || !name.starts_with("ansible_") {
            return Ok(found);
        }
        match self.connection_default(name) {
            None if self.unknown_vars() != UnknownVars::None => {
                Err(Unavailable::Undetermined(name.to_owned()).into())
            }
            default => Ok(default),
        }
    }

    fn names(&self) -> Vec<Arc<str>> {
        let mut names: IndexSet<Arc<str>> = self.magic_names().collect();
        let mut add = |vars: &Vars| {
            names.extend(vars.keys().cloned());
            None::<()>
        };
        drop(self.in_defaults(&mut add));
        self.in_play(&mut add);
        self.parameters().find_map(add);
        let mut written = Vec::new();
        self.each_store(&mut |store| {
            let seen = store
                .iter()
                .filter(|(_, versions)| self.newest(versions).is_some());
            written.extend(seen.map(|(name, _)| name.clone()));
        });
        written.sort_unstable();
        names.extend(written);
        names.extend(self.locals().map(|(name, _)| name.clone()));
        names.into_iter().collect()
    }

    fn host(&self, name: &str) -> Result<Option<Rc<dyn Scope>>, Abort> {
        let Some(host) = self.run.inventory.borrow().find(name) else {
            return Ok(None);
        };
        let peer = Self {
            play: None,
            context: None,
            locals: None,
            pending: None,
            ..self.on(Some(host))?
        };
        Ok(Some(Rc::new(peer)))
    }

    fn host_names(&self) -> Vec<Arc<str>> {
        let inventory = self.run.inventory.borrow();
        inventory
            .hosts()
            .into_iter()
            .map(|host| inventory.name(host).clone())
            .collect()
    }

    fn select_hosts(&self, pattern: &str) -> Result<Vec<Arc<str>>, Diagnostic> {
        let inventory = self.run.inventory.borrow();
        Ok(inventory
            .select_unlimited(pattern)?
            .into_iter()
            .map(|host| inventory.name(host).clone())
            .collect())
    }

    fn file_folder(&self) -> &'static str {
        self.folder
    }

    fn search_path(&self) -> Vec<PathBuf> {
        match (&self.context, &self.play) {
            (Some(context), _) => context.search_path.to_vec(),
            (None, Some(play)) => vec![play.play.dir.to_path_buf()],
            (None, None) => self.run.playbook_dir.borrow().iter().cloned().collect(),
        }
    }
}
