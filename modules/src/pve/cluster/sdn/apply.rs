//! `sdn_apply`

use std::time::Duration;

use pvbook_cluster::sdn::{self, PendingChange, PendingState, ZoneStatus, ZonesOnNode};
use pvbook_converge::{
    Change, Diff, Effect, Error, Intent, Json, Map, Module, Observer, Plan, Pve, Report, Result,
    Spec, Step, Wait,
};
use pvbook_pve::{NodeName, Request};
use schemars::JsonSchema;
use serde::Deserialize;

use super::ONE_SDN_WRITE;

const APPLY: &str = "apply the SDN configuration";
const OTHERS_HELP: &str =
    "have those applied or reverted first, or set `all_pending: true` to apply them too";
const DEFAULT_TIMEOUT_SECONDS: u64 = 120;

pub static SPEC: Spec = Spec::pve::<SdnApply>("sdn_apply")
    .may_change(|_| vec![sdn::applied_scope()])
    .returns(&[(
        "zones",
        "For each node that is online, the status of each of its zones.",
    )])
    .example("\n- sdn_apply:\n");

/// Applies pending SDN changes, if there are any, and waits until each node has its zones up.
///
/// PVE can only apply all that is staged, in SDN and in each node's own network. So the task refuses while anything
/// is staged that no earlier task of the run asked for.
#[derive(Deserialize, JsonSchema)]
struct SdnApply {
    /// Seconds to wait for the nodes. By default 120.
    timeout: Option<u64>,
    /// Also apply what other people, or other runs, have staged.
    #[serde(default)]
    all_pending: bool,
}

#[derive(Default)]
struct Observed {
    pending: Vec<PendingChange>,
    /// The nodes with staged changes to their own network. Read only if the task applies.
    staged_nodes: Vec<NodeName>,
    /// Read only once nothing is pending.
    zones: Vec<ZoneStatus>,
    /// This task has applied, or may have.
    has_applied: bool,
    /// Of the task's hosts, this is the one that sees to it that the nodes reload.
    leads: bool,
    began_with_changes: bool,
}

impl Observed {
    /// PVE commits first and reloads afterwards, so the nodes can be behind although nothing is pending. They show it
    /// only by their zones, of which there may be none left.
    fn needs_reload(&self) -> bool {
        self.began_with_changes || self.zones.iter().any(ZoneStatus::is_behind)
    }

    fn applies(&self) -> bool {
        !self.pending.is_empty() || (self.leads && !self.has_applied && self.needs_reload())
    }

    fn diffs(&self) -> Vec<Diff> {
        let applied =
            |what: String, state: String| Diff::value(what, Some(state), Some("applied".into()));
        let mut diffs = Vec::new();
        for change in &self.pending {
            diffs.push(applied(change.name.clone(), change.state.to_string()));
        }
        for zone in self.zones.iter().filter(|zone| zone.is_behind()) {
            let what = format!("SDN zone {} on {}", zone.zone, zone.node);
            diffs.push(applied(what, zone.status.clone()));
        }
        for node in &self.staged_nodes {
            diffs.push(applied(network_of(node), "changed".into()));
        }
        diffs
    }
}

fn network_of(node: &NodeName) -> String {
    format!("the network of node {node}")
}

fn describe(zone: &ZoneStatus) -> String {
    format!("zone {} on {} ({})", zone.zone, zone.node, zone.status)
}

/// Describes the part of a change that no task of this run has asked for, if there is one.
fn unrequested(change: &PendingChange, intents: &[Intent]) -> Option<String> {
    let mut is_wanted = false;
    let mut other_fields = change.fields.clone();
    for intent in intents {
        if let Intent::Present(given) = intent {
            is_wanted = true;
            other_fields.retain(|key| !given.contains(key));
        }
    }
    if !other_fields.is_empty() {
        return Some(format!(
            "{} (changed: {})",
            change.name,
            other_fields.join(", ")
        ));
    }
    let is_requested = match change.state {
        PendingState::New | PendingState::Changed => is_wanted,
        PendingState::Deleted => intents.contains(&Intent::Absent),
    };
    if is_requested {
        return None;
    }
    Some(format!("{} ({})", change.name, change.state))
}

impl SdnApply {
    /// The staged changes. Refuses those that no task of this run asked for.
    async fn pending(&self, pve: &Pve<'_>) -> Result<Vec<PendingChange>> {
        let pending = pve.pending_sdn_changes().await?;
        let others: Vec<String> = pending
            .iter()
            .filter_map(|change| unrequested(change, &pve.intents(&change.path)))
            .collect();
        if !others.is_empty() && !self.all_pending {
            let message = format!(
                "applying would also apply what no task of this run asked for: {}",
                others.join(", ")
            );
            return Err(Error::setup(message).help(OTHERS_HELP));
        }
        Ok(pending)
    }

    /// The nodes with staged changes to their own network. A reload puts those in place too (pve-manager,
    /// `reload_network_config` in `API2/Network.pm`), so they are refused as other people's SDN changes are.
    async fn staged_nodes(&self, pve: &Pve<'_>) -> Result<Vec<NodeName>> {
        let mut staged = Vec::new();
        for node in pve.nodes().await? {
            if node.online && pve.has_staged_network(&node.name).await? {
                staged.push(node.name);
            }
        }
        if !staged.is_empty() && !self.all_pending {
            let networks: Vec<String> = staged.iter().map(network_of).collect();
            let message = format!(
                "applying would also apply the staged changes to {}",
                networks.join(" and ")
            );
            return Err(Error::setup(message).help(OTHERS_HELP));
        }
        Ok(staged)
    }
}

impl Module for SdnApply {
    type Observed = Observed;

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        let pve = observer.pve()?;
        let is_done = observer.done(APPLY).is_some();
        let mut observed = Observed {
            has_applied: is_done || observer.uncertain(APPLY),
            ..Observed::default()
        };
        if !is_done {
            observed.pending = self.pending(&pve).await?;
        }
        let is_pending = !observed.pending.is_empty();
        observed.began_with_changes =
            observer.pin("was pending", || Ok(is_pending.into()))? == true;
        // This is read before the lead is taken, so that the host that leads is also the first to apply.
        if is_pending {
            observed.staged_nodes = self.staged_nodes(&pve).await?;
        }
        // The host that leads in the check ahead of a play need not be the one that leads in the play.
        let role = format!(
            "reloading the network, in a forecast: {}",
            observer.check_mode()
        );
        let host = observer.host().unwrap_or_default();
        observed.leads = pve.disagreement(&role, host).is_none();
        if is_pending {
            return Ok(observed);
        }
        for node in pve.nodes().await? {
            if node.online {
                observed
                    .zones
                    .extend(pve.read(ZonesOnNode(&node.name)).await?);
            }
        }
        if observed.applies() {
            observed.staged_nodes = self.staged_nodes(&pve).await?;
        }
        Ok(observed)
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        if observed.applies() {
            let step = Step::api(APPLY, Request::put("/cluster/sdn"), Effect::ApplySdn)
                .exclusive(ONE_SDN_WRITE)
                .wait_before_resending()
                .requires("/sdn", "SDN.Allocate");
            return Ok(Change::new(Report::new())
                .step(step)
                .diffs(observed.diffs())
                .into());
        }
        let mut report = Report::new();
        let mut by_node = Json::from(Map::new());
        for zone in &observed.zones {
            by_node[zone.node.as_str()][&zone.zone] = zone.status.as_str().into();
            if zone.is_up() {
                continue;
            }
            if observed.has_applied || observed.needs_reload() {
                let seconds = self.timeout.unwrap_or(DEFAULT_TIMEOUT_SECONDS);
                let wait = Wait::new(format!("{} to come up", describe(zone)))
                    .at_most(Duration::from_secs(seconds))
                    .help("the node's last `srvreload` task says why; `timeout` sets how long to wait");
                return Ok(wait.into());
            }
            report = report.warn(format!("{} is not up", describe(zone)));
        }
        Ok(report.with("zones", by_node).into())
    }
}
