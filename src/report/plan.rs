//! The summary of `pvbook plan`: a block per guest, then totals.

use std::collections::{BTreeMap, HashMap};

use indexmap::IndexMap;
use pvbook_converge::{Diff, Impact, Subject};
use serde_json::{Value, json};

use super::text::{Text, Tone, count};
use super::{Finished, Status, diff};

const IMPACTS: [Impact; 4] = [Impact::Live, Impact::NeedsReboot, Impact::RerunsCloudInit, Impact::Destroys];

#[derive(Default)]
pub(super) struct Plan {
    /// By the name of the guest or host. There are several when guests share a name.
    blocks: BTreeMap<String, Vec<Block>>,
}

#[derive(Default)]
struct Block {
    guest: Option<Subject>,
    diffs: Vec<Diff>,
    /// Why, by task name.
    undetermined: IndexMap<String, String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Create,
    Change,
    Destroy,
    Unknown,
}

impl Block {
    fn fate(&self) -> Fate {
        let whole =
            self.diffs.iter().rfind(|diff| self.guest.is_some() && matches!(&*diff.key, "vm" | "container"));
        match whole.map(|diff| (&diff.before, &diff.after)) {
            Some((None, Some(_))) => Fate::Create,
            Some((Some(_), None)) => Fate::Destroy,
            _ if self.diffs.is_empty() => Fate::Unknown,
            _ => Fate::Change,
        }
    }
}

impl Plan {
    pub fn add(&mut self, finished: &Finished) {
        let host = &*finished.host;
        for change in &finished.changes {
            self.block(host, change.guest.as_ref()).diffs.push(change.diff.clone());
        }
        if finished.status == Status::Changed && finished.changes.is_empty() {
            self.block(host, None).diffs.push(Diff::value(&finished.task.name, None, None));
        }
        if finished.status == Status::Undetermined {
            self.block(host, None).undetermined.insert(finished.task.name.clone(), finished.message());
        }
    }

    fn block(&mut self, host: &str, guest: Option<&Subject>) -> &mut Block {
        let alike = self.blocks.entry(guest.map_or(host, |guest| &guest.name).to_owned()).or_default();
        let fits =
            |block: &Block| block.guest.as_ref().zip(guest).is_none_or(|(known, new)| known.vmid == new.vmid);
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

    fn with_fate(&self, fate: Fate) -> usize {
        self.all().filter(|block| block.fate() == fate).count()
    }

    fn with_impact(&self, impact: Impact) -> usize {
        self.all().flat_map(|block| &block.diffs).filter(|diff| diff.impact == impact).count()
    }

    fn undetermined(&self) -> usize {
        self.all().map(|block| block.undetermined.len()).sum()
    }

    pub fn event(&self) -> Value {
        json!({
            "event": "plan",
            "create": self.with_fate(Fate::Create),
            "change": self.with_fate(Fate::Change),
            "destroy": self.with_fate(Fate::Destroy),
            "undetermined": self.undetermined(),
            "impacts": {
                "live": self.with_impact(Impact::Live),
                "needs_reboot": self.with_impact(Impact::NeedsReboot),
                "reruns_cloud_init": self.with_impact(Impact::RerunsCloudInit),
                "destroys": self.with_impact(Impact::Destroys),
            },
        })
    }

    pub fn show_blocks(&self, text: &mut Text) {
        let mut files = HashMap::new();
        for (name, block) in self.blocks.iter().flat_map(|(name, alike)| alike.iter().map(move |b| (name, b)))
        {
            let (sign, tone) = match block.fate() {
                Fate::Create => ("+ ", Tone::Green),
                Fate::Change => ("~ ", Tone::Yellow),
                Fate::Destroy => ("- ", Tone::Red),
                Fate::Unknown => ("? ", Tone::Magenta),
            };
            text.end().add(tone, sign).cell(Tone::Bold, name, 0);
            if let Some(guest) = &block.guest {
                text.add(Tone::Plain, &format!(" ({} on {})", guest.vmid, guest.node));
            }
            text.end();
            for change in &block.diffs {
                let has_lines = diff::is_file(change) && change.before != change.after;
                let first = has_lines.then(|| *files.entry((&change.before, &change.after)).or_insert(name));
                if let Some(first) = first.filter(|first| *first != name) {
                    diff::heading(text, change, true);
                    text.indented(6, Tone::Dim, &format!("(as shown for {first})"));
                } else {
                    diff::show(text, change, true);
                }
            }
            for (task, why) in &block.undetermined {
                text.spaces(4).add(Tone::Magenta, "? ").cell(Tone::Plain, task, 0);
                text.spaces(2).line(Tone::Magenta, "[undetermined]").indented(6, Tone::Dim, why);
            }
        }
    }

    /// `complete` is false when a host failed, so that more may differ than is shown.
    pub fn show_totals(&self, text: &mut Text, complete: bool) {
        let [create, change, destroy] =
            [Fate::Create, Fate::Change, Fate::Destroy].map(|fate| self.with_fate(fate));
        text.end();
        if create + change + destroy > 0 {
            text.line(
                Tone::Bold,
                &format!("Plan: {create} to create, {change} to change, {destroy} to destroy."),
            );
            let impacts =
                IMPACTS.iter().map(|&impact| (self.with_impact(impact), diff::impact_name(impact).0));
            let parts: Vec<_> =
                impacts.filter(|(n, _)| *n > 0).map(|(n, name)| format!("{n} {name}")).collect();
            text.line(Tone::Plain, &format!("Changes: {}.", parts.join(", ")));
        } else if complete {
            text.line(Tone::Bold, "Plan: no changes.");
        }
        if self.undetermined() > 0 {
            let tasks = count(self.undetermined(), "task");
            text.line(Tone::Magenta, &format!("Undetermined: {tasks}, which only a run can settle."));
        }
        if !complete {
            text.line(Tone::Red, "The plan is incomplete, because it did not reach the end on every host.");
        }
    }
}
