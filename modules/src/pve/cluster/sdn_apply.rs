//! `sdn_apply`

use std::time::Duration;

use pvbook_converge::{
    Change, Diff, Error, Module, Observer, Plan, Pve, Report, Result, Spec, Step, Wait,
};
use pvbook_pve::Request;
use schemars::JsonSchema;
use serde::Deserialize;

use super::fields::{field, rows};
use super::sdn::{PENDING, VNET};
use super::sdn_pending::staged;

const APPLY: &str = "apply the SDN configuration";
const OTHERS_HELP: &str =
    "have those applied or reverted first, or set `all_pending: true` to apply them too";

pub(super) static SPEC: Spec = Spec::pve::<SdnApply>("sdn_apply")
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
    /// Each object with an edit that is not applied, and the kind of edit.
    pending: Vec<(String, String)>,
    /// The nodes' own networks, as far as they have staged changes.
    networks: Vec<String>,
    /// Node, zone and status.
    zones: Vec<(String, String, String)>,
    /// The vnets that applying makes usable, for the forecast.
    vnets: Vec<String>,
    /// This task has applied, or may have.
    sent: bool,
    /// Of the task's hosts, this is the one that sees to it that the nodes reload.
    leads: bool,
    /// There were edits when the task began.
    began_with_edits: bool,
}

impl SdnApply {
    /// The staged changes, each with its kind of edit. Refuses those that no task of this run asked for.
    async fn pending(&self, observer: &Observer, pve: &Pve<'_>) -> Result<Vec<(String, String)>> {
        let staged = staged(pve).await?;
        let others: Vec<String> = staged
            .iter()
            .filter_map(|edit| edit.unrequested(pve, observer.check_mode()))
            .collect();
        if !others.is_empty() && !self.all_pending {
            let message = format!(
                "applying would also apply what no task of this run asked for: {}",
                others.join(", ")
            );
            return Err(Error::setup(message).help(OTHERS_HELP));
        }
        Ok(staged
            .into_iter()
            .map(|edit| (edit.what, edit.state))
            .collect())
    }

    /// The nodes with staged changes to their own network. A reload puts those in place too (pve-manager,
    /// `reload_network_config` in `API2/Network.pm`), so they are refused as other people's SDN changes are.
    async fn staged_networks(&self, pve: &Pve<'_>) -> Result<Vec<String>> {
        let mut staged = Vec::new();
        for node in pve.nodes().await?.iter().filter(|node| node.online) {
            if pve.has_staged_network(&node.name).await? {
                staged.push(format!("the network of node {}", node.name));
            }
        }
        if !staged.is_empty() && !self.all_pending {
            let message = format!(
                "applying would also apply the staged changes to {}",
                staged.join(" and ")
            );
            return Err(Error::setup(message).help(OTHERS_HELP));
        }
        Ok(staged)
    }
}

impl Observed {
    /// What is pending, and the zones that a node has not caught up with.
    fn edits(&self) -> Vec<(String, String)> {
        // PVE commits first and reloads afterwards, so the nodes can be behind although nothing is pending. They
        // show it only by their zones, of which there may be none left.
        let behind = self.zones.iter().filter(|(.., status)| status == "pending");
        let behind = behind
            .map(|(node, zone, _)| (format!("SDN zone {zone} on {node}"), "pending".to_owned()));
        self.pending.iter().cloned().chain(behind).collect()
    }

    fn applies(&self) -> bool {
        let reloads =
            self.leads && !self.sent && (self.began_with_edits || !self.edits().is_empty());
        reloads || !self.pending.is_empty()
    }
}

impl Module for SdnApply {
    type Observed = Observed;

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        let pve = observer.pve()?;
        let applied = observer.done(APPLY).is_some();
        let mut observed = Observed {
            sent: applied || observer.uncertain(APPLY),
            ..Observed::default()
        };
        match pve.fact(PENDING) {
            Some(foreseen) if foreseen == true => {
                if pve.fact(APPLY).is_none() {
                    observed.pending = self.pending(observer, &pve).await?;
                }
                observed
                    .pending
                    .push(("SDN".to_owned(), "changed".to_owned()));
            }
            Some(_) => return Ok(observed),
            None if applied => {}
            None => observed.pending = self.pending(observer, &pve).await?,
        }
        observed.began_with_edits =
            observer.pin("edits", || Ok((!observed.pending.is_empty()).into()))? == true;
        // This is read before the lead is taken, so that the host that leads is also the first to apply.
        let reads_networks = pve.fact(APPLY).is_none();
        if reads_networks && !observed.pending.is_empty() {
            observed.networks = self.staged_networks(&pve).await?;
        }
        let role = format!(
            "reloading the network, in a forecast: {}",
            observer.check_mode()
        );
        observed.leads = pve
            .disagreement(&role, observer.host().unwrap_or_default())
            .is_none();
        if observer.check_mode() {
            let vnets = pve.shared(VNET.list.path, &[]).await?;
            observed.vnets = rows("vnets", &vnets)?
                .iter()
                .map(|vnet| field(vnet, "vnet"))
                .collect();
        }
        for node in pve
            .nodes()
            .await?
            .iter()
            .filter(|node| node.online && observed.pending.is_empty())
        {
            let zones = pve
                .shared_now(&format!("/nodes/{}/sdn/zones", node.name), &[])
                .await?;
            let zones = rows("zones", &zones)?.iter();
            observed.zones.extend(zones.map(|zone| {
                (
                    node.name.to_string(),
                    field(zone, "zone"),
                    field(zone, "status"),
                )
            }));
        }
        if reads_networks && observed.pending.is_empty() && observed.applies() {
            observed.networks = self.staged_networks(&pve).await?;
        }
        Ok(observed)
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        let down: Vec<_> = observed
            .zones
            .iter()
            .filter(|(.., status)| status != "available")
            .collect();
        let told = |(node, zone, status): &&(String, String, String)| {
            format!("zone {zone} on {node} ({status})")
        };
        let mut edits = observed.edits();
        if observed.applies() {
            edits.extend(
                observed
                    .networks
                    .iter()
                    .map(|network| (network.clone(), "changed".to_owned())),
            );
            let step = Step::api_without_effect(APPLY, Request::put("/cluster/sdn"))
                .exclusive(PENDING)
                .wait_before_resending();
            let step = step
                .requires("/sdn", "SDN.Allocate")
                .predicts_fact(PENDING, false)
                .predicts_fact(APPLY, true);
            let step = observed.vnets.iter().fold(step, |step, vnet| {
                step.predicts_fact(format!("bridge {vnet}"), true)
            });
            let diffs = edits
                .into_iter()
                .map(|(what, state)| Diff::value(what, Some(state), Some("applied".into())));
            return Ok(Change::new(Report::new()).step(step).diffs(diffs).into());
        }
        if let Some(zone) = down
            .first()
            .filter(|_| observed.sent || observed.began_with_edits || !edits.is_empty())
        {
            let wait = Wait::new(format!("{} to come up", told(zone)))
                .at_most(Duration::from_secs(self.timeout.unwrap_or(120)));
            return Ok(wait
                .help("the node's last `srvreload` task says why; `timeout` sets how long to wait")
                .into());
        }
        let mut zones = serde_json::json!({});
        for (node, zone, status) in &observed.zones {
            zones[node][zone] = status.as_str().into();
        }
        Ok(Report::new()
            .with("zones", zones)
            .warn_all(down.iter().map(|zone| format!("{} is not up", told(zone))))
            .into())
    }
}
