//! `node_drain`

use std::collections::BTreeSet;

use pvbook_cluster::guest::listing::GuestsOnNode;
use pvbook_cluster::objects::REPLICATION_JOBS;
use pvbook_converge::{
    AtArgument, Change, Error, Found, Guest, GuestKind, Json, Module, Node, Observer, Plan, Pve,
    Report, Result, Scope, Spec, Wait,
};
use pvbook_pve::{NodeName, Vmid};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::migration::{Migration, MigrationOptions, arrival};
use super::outcome::task_type;
use crate::arguments::refuse_arguments;

pub(crate) static SPEC: Spec = Spec::pve::<NodeDrain>("node_drain")
    .may_change(|_| [Scope::whole_guest(None), vec![REPLICATION_JOBS.scope()]].concat())
    .returns(&[
        ("node", "The drained node."),
        (
            "moved",
            "Each guest that left it: `vmid`, `name` and its new `node`.",
        ),
        ("left", "The ids of those that were left there."),
    ])
    .example("\n- node_drain: { node: pve1, restart_containers: true }\n  run_once: true\n");

/// Migrates every VM, container and template off a node, each to a node that has the memory for it.
///
/// If any of them cannot leave, none is moved. Up to `pve_node_limit` move at once. A template stays if another
/// node has one of its name. HA's rules and groups are obeyed, but the node is not put into HA's maintenance mode.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct NodeDrain {
    /// The node to empty.
    node: String,
    /// The nodes to choose from; by default all others that are up. A single one is used whatever its free memory.
    targets: Option<Vec<String>>,
    /// The ids or names of guests to leave there.
    #[serde(default)]
    exclude: Vec<String>,
    /// Leave stopped guests and templates there, as for a reboot.
    #[serde(default)]
    running_only: bool,
    /// Let running containers be shut down and started again, which is the only way that they can move.
    #[serde(default)]
    restart_containers: bool,
    /// The most KiB/s for each migration.
    bwlimit: Option<u64>,
}

#[derive(Default)]
pub(crate) struct Observed {
    migrations: Vec<(String, Migration)>,
    waits: Vec<Wait>,
    moved: Vec<Json>,
    left: Vec<u32>,
    /// A migration that the task has only waited for has ended.
    has_moved_any: bool,
    warnings: Vec<String>,
    may_miss_guests: bool,
}

/// The guests that are on the node, and those that were when the task began.
async fn residents(observer: &Observer, pve: &Pve<'_>, node: &NodeName) -> Result<BTreeSet<Vmid>> {
    let mut ids = BTreeSet::new();
    for kind in GuestKind::ALL {
        ids.extend(pve.read(GuestsOnNode(node, kind)).await?.into_keys());
    }
    let first = observer.pin("residents", || Ok(json!(ids)))?;
    ids.extend(serde_json::from_value::<Vec<Vmid>>(first).unwrap_or_default());
    Ok(ids)
}

impl NodeDrain {
    async fn choices(&self, pve: &Pve<'_>) -> Result<Vec<Node>> {
        let Some(names) = &self.targets else {
            return pve.nodes().await;
        };
        let mut nodes = Vec::new();
        for (position, name) in names.iter().enumerate() {
            nodes.push(pve.node(name).await.at(position).at("targets")?);
        }
        Ok(nodes)
    }

    fn options(&self, guest: &Guest) -> MigrationOptions<'static> {
        let refused = guest.kind == GuestKind::Container && !self.restart_containers;
        let help = "a container cannot move live: set `restart_containers: true`, or `exclude` it";
        MigrationOptions {
            if_running: refused.then_some(help),
            bwlimit: self.bwlimit,
            ..MigrationOptions::default()
        }
    }

    fn excludes(&self, guest: &Guest) -> bool {
        self.exclude
            .iter()
            .any(|word| word == guest.name() || *word == guest.vmid.to_string())
    }

    async fn stays(&self, observer: &Observer, pve: &Pve<'_>, guest: &Guest) -> Result<bool> {
        if self.excludes(guest) {
            return Ok(true);
        }
        // Two templates of one name on a node could no longer be cloned by it.
        let twin = |other: &Guest| other.is_template() && other.node != guest.node;
        if guest.is_template()
            && pve
                .all_named(guest.kind, guest.name())
                .await?
                .iter()
                .any(twin)
        {
            return Ok(true);
        }
        if !self.running_only {
            return Ok(false);
        }
        // A container is down in the middle of its own migration.
        let stopped = !pve.power(guest).await?.running && guest.lock() != Some("migrate");
        Ok(observer.pin(&format!("{} stays", guest.vmid), || Ok(stopped.into()))? == true)
    }

    /// A misspelt exclusion would move the very guest that it was meant to keep.
    async fn unknown_exclusions(&self, pve: &Pve<'_>) -> Result<Vec<Error>> {
        let mut problems = Vec::new();
        for (position, word) in self.exclude.iter().enumerate() {
            if names_a_guest(pve, word).await? {
                continue;
            }
            let mut error = Error::setup(format!("`exclude` names `{word}`, which is no guest"));
            if let Some(name) = pve.similar_name(word) {
                error = error.help(format!("did you mean `{name}`?"));
            }
            problems.push(error.at(position).at("exclude"));
        }
        Ok(problems)
    }
}

async fn names_a_guest(pve: &Pve<'_>, word: &str) -> Result<bool> {
    if let Ok(vmid) = word.parse::<Vmid>() {
        return Ok(!matches!(pve.guest(vmid).await?, Found::Absent));
    }
    for kind in GuestKind::ALL {
        if !pve.all_named(kind, word).await?.is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}

impl Module for NodeDrain {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        let targets = self.targets.as_ref();
        refuse_arguments([
            (
                targets.is_some_and(Vec::is_empty),
                "targets",
                "`targets` is empty",
            ),
            (
                targets.is_some_and(|targets| targets.contains(&self.node)),
                "targets",
                "`targets` holds the node that is drained",
            ),
        ])
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        let pve = &observer.pve()?;
        let node = pve.node(&self.node).await.at("node")?.name;
        let choices = self.choices(pve).await?;
        let mut problems = self.unknown_exclusions(pve).await?;
        let mut observed = Observed {
            may_miss_guests: !pve.may("/vms", "VM.Audit").await?,
            ..Observed::default()
        };
        for vmid in residents(observer, pve, &node).await? {
            let (Found::Guest(guest) | Found::Unnamed(guest)) = pve.guest(vmid).await? else {
                continue;
            };
            if guest.node != node {
                match arrival(observer, pve, &guest).await {
                    Ok(arrival) => {
                        observed.has_moved_any |= arrival.moved;
                        observed.warnings.extend(arrival.warnings);
                    }
                    Err(error) => observed.waits.push(error.wait().cloned().ok_or(error)?),
                }
                observed.moved.push(json!(guest.subject()));
            } else if self.stays(observer, pve, &guest).await? {
                observed.left.push(vmid.get());
            } else {
                let key = format!("node of {guest}");
                let options = self.options(&guest);
                match Migration::observe(observer, pve, *guest, &choices, options).await {
                    Ok(migration) => observed.migrations.push((key, migration)),
                    Err(error) => match error.wait() {
                        Some(wait) => observed.waits.push(wait.clone()),
                        None if error.pve().is_some() => return Err(error),
                        None => problems.push(error),
                    },
                }
            }
        }
        let companions = observed
            .migrations
            .iter()
            .flat_map(|(_, migration)| &migration.companions);
        for excluded in companions.filter(|companion| self.excludes(companion)) {
            let problem = format!(
                "`exclude` names {excluded}, which an HA rule would move along with another guest"
            );
            let help = "exclude all of the rule's guests, or none";
            problems.push(Error::setup(problem).help(help).at("exclude"));
        }
        Error::all(problems)?;
        // A guest that an interrupted run sent off is listed on its target while this node still works on it.
        let tasks = pve.running_tasks(&node, None).await?;
        if tasks
            .iter()
            .any(|task| GuestKind::ALL.map(task_type).contains(&task.as_str()))
        {
            observed.waits.insert(
                0,
                Wait::new(format!("the migrations from {node} to end")).on_task(),
            );
        }
        Ok(observed)
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        let mut report = Report::new()
            .with("node", self.node.as_str())
            .with("moved", observed.moved)
            .with("left", observed.left);
        report = report.warn_all(observed.warnings);
        if observed.has_moved_any {
            report = report.changed(true);
        }
        if observed.may_miss_guests {
            report = report.warn(format!(
                "without VM.Audit on /vms, {} may hold guests that this login cannot see",
                self.node
            ));
        }
        if observed.migrations.is_empty() {
            return Ok(match observed.waits.into_iter().next() {
                Some(wait) => wait.into(),
                None => report.into(),
            });
        }
        for (_, migration) in &observed.migrations {
            report = report.warn_all(migration.warnings.clone());
        }
        let mut change = Change::new(report).together();
        for (key, migration) in observed.migrations {
            change = change.diff(migration.diff(&key)).step(migration.step());
        }
        Ok(change.into())
    }
}
