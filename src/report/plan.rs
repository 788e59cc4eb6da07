//! The summary of `pvbook plan`: its clusters, a block for each guest or for guests that change alike, then totals.

use std::collections::{BTreeMap, HashMap};

use indexmap::IndexMap;
use pvbook_cluster::guest::fleet::{FleetName, Orphan};
use pvbook_converge::{ClusterUsed, Diff, Fate, Impact, Subject};
use serde_json::{Value, json};

use super::text::{Text, Tone, count, replace_word};
use super::{Finished, Recap, Status, diff};

const IMPACTS: [Impact; 5] = [
    Impact::Live,
    Impact::NeedsReboot,
    Impact::RerunsCloudInit,
    Impact::Downtime,
    Impact::Destroys,
];
/// A list of hosts goes on in a new line past this column.
const LINE_WIDTH: usize = 100;

#[derive(Default)]
pub(super) struct Plan {
    /// By the name of the guest or host. There are several when guests share a name.
    blocks: BTreeMap<String, Vec<Block>>,
}

#[derive(Default)]
struct Block {
    guest: Option<Subject>,
    diffs: Vec<Diff>,
    /// Each time that the guest is created or destroyed, in order.
    fates: Vec<Fate>,
    /// The name of each undetermined task, and the reason. Several tasks may have one name.
    undetermined: Vec<(String, String)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Action {
    Create,
    Change,
    Destroy,
    /// Destroyed, and then made again.
    Replace,
    Unknown,
}

impl Action {
    fn sign(self) -> (&'static str, Tone) {
        match self {
            Self::Create => ("+ ", Tone::Green),
            Self::Change => ("~ ", Tone::Yellow),
            Self::Destroy => ("- ", Tone::Red),
            Self::Replace => ("-/+ ", Tone::Red),
            Self::Unknown => ("? ", Tone::Magenta),
        }
    }
}

impl Block {
    fn action(&self) -> Action {
        match self.fates.last() {
            Some(Fate::Created) if self.fates.contains(&Fate::Destroyed) => Action::Replace,
            Some(Fate::Created) => Action::Create,
            Some(Fate::Destroyed) => Action::Destroy,
            None if self.diffs.is_empty() => Action::Unknown,
            None => Action::Change,
        }
    }
}

/// The numbers of guests. `change` also counts the hosts that change.
#[derive(Default)]
struct Totals {
    create: usize,
    change: usize,
    destroy: usize,
}

/// A guest or host, as a heading names it.
type Member<'a> = (&'a str, Option<&'a Subject>);
/// Undetermined tasks, each with its reason. In a reason that hosts share, `the host` stands for the name of each.
type Undetermined<'a> = Vec<(&'a str, String)>;

impl Plan {
    pub fn add(&mut self, finished: &Finished) {
        let host = &*finished.host;
        for change in &finished.changes {
            self.block(host, change.guest.as_ref())
                .diffs
                .push(change.diff.clone());
        }
        for (vmid, fate) in &finished.fates {
            let mut guests = finished
                .changes
                .iter()
                .filter_map(|change| change.guest.as_ref());
            let guest = guests.find(|guest| guest.vmid == *vmid);
            self.block(host, guest).fates.push(*fate);
        }
        if finished.status == Status::Changed && finished.changes.is_empty() {
            self.block(host, None)
                .diffs
                .push(Diff::value(&finished.task.name, None, None));
        }
        if finished.status == Status::Undetermined {
            self.block(host, None)
                .undetermined
                .push((finished.task.name.clone(), finished.message()));
        }
    }

    fn block(&mut self, host: &str, guest: Option<&Subject>) -> &mut Block {
        let alike = self
            .blocks
            .entry(guest.map_or(host, |guest| &guest.name).to_owned())
            .or_default();
        let fits = |block: &Block| {
            block
                .guest
                .as_ref()
                .zip(guest)
                .is_none_or(|(known, new)| known.vmid == new.vmid)
        };
        let index = alike.iter().position(fits).unwrap_or_else(|| {
            alike.push(Block::default());
            alike.len() - 1
        });
        let block = &mut alike[index];
        if guest.is_some() {
            block.guest = guest.cloned();
        }
        block
    }

    fn all(&self) -> impl Iterator<Item = &Block> {
        self.blocks.values().flatten()
    }

    /// A guest that is replaced counts both as destroyed and as created.
    fn totals(&self) -> Totals {
        let mut totals = Totals::default();
        for block in self.all() {
            totals.create += usize::from(block.fates.contains(&Fate::Created));
            totals.destroy += usize::from(block.fates.contains(&Fate::Destroyed));
            totals.change += usize::from(block.action() == Action::Change);
        }
        totals
    }

    fn with_impact(&self, impact: Impact) -> usize {
        self.all()
            .flat_map(|block| &block.diffs)
            .filter(|diff| diff.impact == impact)
            .count()
    }

    fn undetermined(&self) -> usize {
        self.all().map(|block| block.undetermined.len()).sum()
    }

    pub fn event(&self, recap: &Recap) -> Value {
        let totals = self.totals();
        let mut orphans = recap.orphans.iter().map(orphan_as_json).collect();
        crate::secrets::redact_json(&mut orphans);
        json!({
            "event": "plan",
            "clusters": recap.clusters,
            "create": totals.create,
            "change": totals.change,
            "destroy": totals.destroy,
            "undetermined": self.undetermined(),
            "orphans": orphans,
            "impacts": {
                "live": self.with_impact(Impact::Live),
                "needs_reboot": self.with_impact(Impact::NeedsReboot),
                "reruns_cloud_init": self.with_impact(Impact::RerunsCloudInit),
                "downtime": self.with_impact(Impact::Downtime),
                "destroys": self.with_impact(Impact::Destroys),
            },
        })
    }

    /// Changes and undetermined tasks are grouped apart, as hosts that differ in one often agree in the other.
    pub fn show_blocks(&self, text: &mut Text) {
        let mut changing: IndexMap<(Action, &[Diff]), Vec<Member>> = IndexMap::new();
        let mut undetermined: IndexMap<Undetermined, (Vec<Member>, &Block)> = IndexMap::new();
        for (name, blocks) in &self.blocks {
            for block in blocks {
                let member = (name.as_str(), block.guest.as_ref());
                if !block.diffs.is_empty() {
                    changing
                        .entry((block.action(), &block.diffs))
                        .or_default()
                        .push(member);
                }
                if !block.undetermined.is_empty() {
                    let tasks = block.undetermined.iter();
                    let tasks = tasks
                        .map(|(task, why)| (task.as_str(), replace_word(why, name, "the host")));
                    undetermined
                        .entry(tasks.collect())
                        .or_insert((Vec::new(), block))
                        .0
                        .push(member);
                }
            }
        }
        let mut undetermined: IndexMap<Vec<Member>, Option<Undetermined>> = undetermined
            .into_iter()
            .map(|(shared, (members, first))| {
                let own = first
                    .undetermined
                    .iter()
                    .map(|(task, why)| (task.as_str(), why.clone()));
                let tasks = if members.len() == 1 {
                    own.collect()
                } else {
                    shared
                };
                (members, Some(tasks))
            })
            .collect();
        let mut files = HashMap::new();
        for ((action, diffs), members) in &changing {
            show_heading(text, *action, members);
            let Some(&(name, _)) = members.first() else {
                continue;
            };
            for change in *diffs {
                let has_lines =
                    diff::is_file(change) && change.before != change.after && !change.private;
                let first = if has_lines {
                    *files.entry((&change.before, &change.after)).or_insert(name)
                } else {
                    name
                };
                if first != name {
                    diff::heading(text, change, true);
                    text.indented(6, Tone::Dim, &format!("(as shown for {first})"));
                } else {
                    diff::show(text, change, true);
                }
            }
            if let Some(tasks) = undetermined.get_mut(members).and_then(Option::take) {
                show_undetermined(text, &tasks);
            }
        }
        for (members, tasks) in undetermined {
            let Some(tasks) = tasks else { continue };
            let names_only: Vec<Member> =
                members.into_iter().map(|(name, _)| (name, None)).collect();
            show_heading(text, Action::Unknown, &names_only);
            show_undetermined(text, &tasks);
        }
    }

    /// `complete` is false when a host failed, so that more may differ than is shown.
    pub fn show_totals(&self, text: &mut Text, complete: bool) {
        let Totals {
            create,
            change,
            destroy,
        } = self.totals();
        text.end();
        if create + change + destroy > 0 {
            text.line(
                Tone::Bold,
                &format!("Plan: {create} to create, {change} to change, {destroy} to destroy."),
            );
            let impacts = IMPACTS
                .iter()
                .map(|&impact| (self.with_impact(impact), diff::impact_name(impact).0));
            let parts: Vec<_> = impacts
                .filter(|(n, _)| *n > 0)
                .map(|(n, name)| format!("{n} {name}"))
                .collect();
            text.line(Tone::Plain, &format!("Changes: {}.", parts.join(", ")));
        } else if complete {
            text.line(Tone::Bold, "Plan: no changes.");
        }
        if self.undetermined() > 0 {
            let tasks = count(self.undetermined(), "task");
            text.line(
                Tone::Magenta,
                &format!("Undetermined: {tasks}, which only a run can settle."),
            );
        }
        if !complete {
            text.line(
                Tone::Red,
                "The plan is incomplete, because it did not reach the end on every host.",
            );
        }
    }
}

pub(super) fn show_clusters(text: &mut Text, clusters: &[ClusterUsed]) {
    for cluster in clusters {
        let label = match (&cluster.name, &cluster.url) {
            (Some(name), Some(url)) => format!("{name} at {url}"),
            (None, Some(url)) => url.clone(),
            (Some(name), None) => format!("{name} (simulated)"),
            (None, None) => "(simulated)".to_owned(),
        };
        text.end()
            .add(Tone::Plain, "Cluster: ")
            .cell(Tone::Bold, &label, 0)
            .end();
        if clusters.len() > 1 {
            let members: Vec<Member> = cluster
                .hosts
                .iter()
                .map(|host| (host.as_str(), None))
                .collect();
            show_members(text.spaces(4), &members, 4);
        }
    }
}

fn orphan_as_json(orphan: &Orphan) -> Value {
    let Subject { vmid, name, node } = &orphan.guest;
    json!({ "vmid": vmid, "name": name, "node": node, "fleet": orphan.fleet, "host": orphan.host })
}

pub(super) fn show_orphans(text: &mut Text, orphans: &[Orphan]) {
    let mut by_fleet: BTreeMap<&FleetName, Vec<Member>> = BTreeMap::new();
    for Orphan { fleet, guest, .. } in orphans {
        by_fleet
            .entry(fleet)
            .or_default()
            .push((&guest.name, Some(guest)));
    }
    for (fleet, members) in by_fleet {
        let orphans = count(members.len(), "orphan");
        let heading = format!("The fleet {fleet} has {orphans}, which only --prune destroys:");
        show_members(
            text.end().line(Tone::Yellow, &heading).spaces(4),
            &members,
            4,
        );
    }
}

fn show_heading(text: &mut Text, action: Action, members: &[Member]) {
    let (sign, tone) = action.sign();
    show_members(text.end().add(tone, sign), members, sign.len());
}

/// Every one is named, however many there are: a reviewer must be able to find a host.
fn show_members(text: &mut Text, members: &[Member], indent: usize) {
    let mut column = indent;
    for (index, (name, guest)) in members.iter().enumerate() {
        let place = guest
            .map(|guest| format!(" ({} on {})", guest.vmid, guest.node))
            .unwrap_or_default();
        let width = name.len() + place.len() + ", ".len();
        if index > 0 && column + width > LINE_WIDTH {
            text.line(Tone::Plain, ",").spaces(indent);
            column = indent;
        } else if index > 0 {
            text.add(Tone::Plain, ", ");
        }
        text.cell(Tone::Bold, name, 0).add(Tone::Plain, &place);
        column += width;
    }
    text.end();
}

fn show_undetermined(text: &mut Text, tasks: &Undetermined) {
    for (task, why) in tasks {
        text.spaces(4)
            .add(Tone::Magenta, "? ")
            .cell(Tone::Plain, task, 0);
        text.spaces(2)
            .line(Tone::Magenta, "[undetermined]")
            .indented(6, Tone::Dim, why);
    }
}
