//! Writes down what a plan foresees.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use futures_util::future::LocalBoxFuture;
use indexmap::{IndexMap, IndexSet};
use pvbook_converge::{
    self as converge, Action, Certainty, Clearance, ClusterIdentity, Diff, Guard, GuestName, Kind,
    Purpose, PveWrite, TaskOrigin,
};
use pvbook_pve::{NodeName, Secret};

use super::cluster;
use super::file::{Argument, Change, Guest, Inputs, Operation, Placements, SavedPlan, Task, Text};
use super::inputs::Origin;
use super::pattern::mask_iso_hashes;
use super::project::Project;
use crate::approval::Approval;
use crate::approval::destroys::{Destroys, describe_loss};
use crate::report::{self, Event, Finished, Status};
use crate::secrets::{self, MASK, TaskSecrets};

/// If one of these is undetermined, the run may have tasks or hosts that the plan has not.
const SHAPE_THE_RUN: [&str; 5] = [
    "include_tasks",
    "include_role",
    "add_host",
    "group_by",
    "meta",
];

pub struct Recorder {
    project: Project,
    destroys: Destroys,
    is_simulated: bool,
    /// The modules that never write to PVE.
    other_modules: HashSet<&'static str>,
    clusters: RefCell<Vec<ClusterIdentity>>,
    /// The index in `clusters` of each address.
    addresses: RefCell<HashMap<String, usize>>,
    token: RefCell<Option<Secret>>,
    /// By host and task.
    tasks: RefCell<IndexMap<(String, String), Task>>,
    tasks_met: RefCell<BTreeMap<String, BTreeSet<String>>>,
    may_meet_more: Cell<bool>,
    placements: RefCell<Placements>,
    undetermined_losses: RefCell<BTreeSet<String>>,
}

impl Recorder {
    pub fn new(project: Project, max_destroy: Option<usize>, is_simulated: bool) -> Self {
        let other_modules = pvbook_modules::all().filter(|spec| spec.kind != Kind::Pve);
        let builtins = crate::run::builtin_specs::all();
        Self {
            project,
            destroys: Destroys::new(max_destroy, false, false),
            is_simulated,
            other_modules: other_modules
                .chain(builtins)
                .map(|spec| spec.name)
                .collect(),
            clusters: RefCell::default(),
            addresses: RefCell::default(),
            token: RefCell::default(),
            tasks: RefCell::default(),
            tasks_met: RefCell::default(),
            may_meet_more: Cell::new(false),
            placements: RefCell::default(),
            undetermined_losses: RefCell::default(),
        }
    }

    pub fn destroys(&self) -> &Destroys {
        &self.destroys
    }

    /// Whether the text stands, as whole words, in a host's name or in a change that the plan shows.
    pub fn shows(&self, text: &str) -> bool {
        let has_text = |shown: &str| {
            shown.match_indices(text).any(|(start, _)| {
                !shown[..start].ends_with(char::is_alphanumeric)
                    && !shown[start + text.len()..].starts_with(char::is_alphanumeric)
            })
        };
        self.tasks.borrow().values().any(|task| {
            let changes = task.changes.iter();
            let mut values = changes.flat_map(|change| change.before.iter().chain(&change.after));
            has_text(&task.host) || values.any(|value| has_text(&value.whole()))
        })
    }

    /// The plan, once it has ended.
    pub fn finish(&self, arguments: Vec<Argument>, origin: &Origin) -> SavedPlan {
        for loss in self.undetermined_losses.take() {
            report::warn(&format!(
                "`pvbook apply` will refuse to destroy {loss}, because its task is undetermined"
            ));
        }
        let mut tasks: Vec<Task> = self.tasks.take().into_values().collect();
        tasks.sort_by(|one, other| one.host.cmp(&other.host));
        tasks.iter_mut().for_each(mask_registered_secrets);
        SavedPlan {
            arguments,
            simulated: self.is_simulated,
            clusters: self.clusters.take(),
            tasks,
            placements: self.placements.take(),
            tasks_met: Some(self.tasks_met.take()).filter(|_| self.may_meet_more.get()),
            inputs: Inputs::take(origin, self.token.borrow().as_ref()),
        }
    }

    fn with_task(&self, host: &str, name: &str, task: String, edit: impl FnOnce(&mut Task)) {
        let mut tasks = self.tasks.borrow_mut();
        let entry = tasks.entry((host.to_owned(), task.clone()));
        edit(entry.or_insert_with(|| Task {
            host: host.to_owned(),
            name: name.to_owned(),
            task,
            writes: IndexSet::new(),
            changes: IndexSet::new(),
            undetermined: false,
        }));
    }

    fn record(&self, write: &PveWrite) {
        let origin = write.origin.as_ref();
        if origin.is_some_and(|origin| origin.only_checks) {
            return;
        }
        if write.certainty != Certainty::Foreseen {
            let losses = write.operations.iter().filter(|one| one.action.destroys());
            if write.purpose != Purpose::Recovery {
                let mut known = self.undetermined_losses.borrow_mut();
                known.extend(losses.map(describe_loss));
            }
            return;
        }
        let cluster = self.addresses.borrow().get(&write.cluster).copied();
        let cluster = cluster.unwrap_or_default();
        let name = origin.map_or("", |origin| &origin.name);
        let task = task_of(&self.project, origin);
        self.with_task(&write.host, name, task, |task| {
            for operation in &write.operations {
                task.writes.insert(Operation {
                    action: operation.action,
                    cluster,
                    guest: operation.guest.as_ref().map(guest),
                    target: operation.target.as_deref().map(masked),
                    automatic_vmid: write.has_automatic_vmid
                        && operation.action == Action::CreateGuest,
                });
            }
            for diff in &write.diffs {
                let diff = masked_diff(diff, write.guest.is_some());
                task.changes.insert(Change {
                    cluster,
                    guest: write.guest.as_ref().map(guest),
                    before: diff.before.as_deref().map(Text::new),
                    after: diff.after.as_deref().map(Text::new),
                    impact: diff.impact,
                    key: diff.key,
                });
            }
        });
    }

    fn note_finished(&self, finished: &Finished) {
        let info = &finished.task;
        let module = info.module.rsplit('.').next().unwrap_or_default();
        let task = || self.project.task(&info.module, info.location.as_deref());
        if finished.status == Status::Undetermined {
            self.with_task(&finished.host, &info.name, task(), |task| {
                task.undetermined = true;
            });
            if SHAPE_THE_RUN.contains(&module) {
                self.may_meet_more.set(true);
            }
        }
        if !self.other_modules.contains(module) {
            let mut met = self.tasks_met.borrow_mut();
            let hosts = met.entry(task()).or_default();
            hosts.insert(finished.host.to_string());
        }
    }
}

pub(super) fn task_of(project: &Project, origin: Option<&TaskOrigin>) -> String {
    match origin {
        Some(origin) => project.task(&origin.module, origin.location.as_deref()),
        None => String::new(),
    }
}

fn guest(guest: &GuestName) -> Guest {
    Guest {
        vmid: guest.vmid,
        name: guest.name.as_deref().map(TaskSecrets::mask_for_running),
    }
}

/// Without the secrets of the running task.
pub(super) fn masked(text: &str) -> String {
    if TaskSecrets::running_has_no_log() {
        return MASK.into();
    }
    mask_iso_hashes(&TaskSecrets::mask_for_running(text))
}

/// Hides what the plan's own output hides.
pub(super) fn masked_diff(diff: &Diff, is_of_guest: bool) -> Diff {
    let mut diff = diff.clone();
    TaskSecrets::mask_diff_for_running(&mut diff);
    let no_log = TaskSecrets::running_has_no_log();
    for side in [&mut diff.before, &mut diff.after].into_iter().flatten() {
        *side = if diff.private || no_log {
            MASK.into()
        } else {
            mask_iso_hashes(side)
        };
    }
    diff.key = if no_log && !report::is_setting(&diff.key, is_of_guest) {
        MASK.into()
    } else {
        mask_iso_hashes(&diff.key)
    };
    diff
}

/// A later task may have shown that a text is a secret.
fn mask_registered_secrets(task: &mut Task) {
    let mask = |text: &mut String| *text = secrets::redact(text).into_owned();
    mask(&mut task.name);
    for mut write in std::mem::take(&mut task.writes) {
        write.target.iter_mut().for_each(mask);
        task.writes.insert(write);
    }
    for mut change in std::mem::take(&mut task.changes) {
        mask(&mut change.key);
        for side in [&mut change.before, &mut change.after]
            .into_iter()
            .flatten()
        {
            *side = Text::new(&secrets::redact(&side.whole()));
        }
        task.changes.insert(change);
    }
}

impl Guard for Recorder {
    fn check<'a>(&'a self, write: &'a PveWrite) -> LocalBoxFuture<'a, converge::Result<Clearance>> {
        self.record(write);
        self.destroys.check(write)
    }

    fn uses_saved_plan(&self) -> bool {
        true
    }

    fn note_cluster(&self, address: &str, identity: ClusterIdentity, token: Option<&Secret>) {
        let mut clusters = self.clusters.borrow_mut();
        let is_same = |known| cluster::difference(known, &identity, self.is_simulated).is_none();
        let known = clusters.iter().position(is_same);
        let index = known.unwrap_or(clusters.len());
        if known.is_none() {
            clusters.push(identity);
        }
        self.addresses.borrow_mut().insert(address.into(), index);
        // Everybody knows the simulator's token.
        if self.token.borrow().is_none() && !self.is_simulated {
            self.token.replace(token.cloned());
        }
    }

    fn choose_node(
        &self,
        origin: Option<&TaskOrigin>,
        guest: &str,
        _fitting: &[NodeName],
        best: NodeName,
    ) -> NodeName {
        let mut placements = self.placements.borrow_mut();
        let nodes = placements.entry(guest.to_owned()).or_default();
        nodes.insert(task_of(&self.project, origin), best.to_string());
        best
    }
}

impl Approval for Recorder {
    fn note_event(&self, event: &Event) {
        if let Event::TaskFinished(finished) = event {
            self.note_finished(finished);
        }
    }
}
