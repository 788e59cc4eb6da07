//! `sdn_apply`

use std::time::Duration;

use pvbook_converge::{Change, Diff, Look, Module, Plan, Pve, Report, Result, Spec, Step, Wait};
use pvbook_pve::Request;
use schemars::JsonSchema;
use serde::Deserialize;

use super::fields::{field, rows};
use super::sdn::{PENDING, VNET, subnets_path};

const APPLY: &str = "apply the SDN configuration";

pub(super) static SPEC: Spec = Spec::pve::<SdnApply>("sdn_apply")
    .returns(&[("zones", "For each node that is online, the status of each of its zones.")])
    .example("\n- sdn_apply:\n");

/// Applies pending SDN changes, if there are any, and waits until each node has its zones up.
///
/// PVE applies all pending changes, whoever made them, and reloads the network of every node.
#[derive(Deserialize, JsonSchema)]
struct SdnApply {
    /// Seconds to wait for the nodes. By default 120.
    timeout: Option<u64>,
}

#[derive(Default)]
struct Seen {
    /// Each object with an edit that is not applied, and the kind of edit.
    pending: Vec<(String, String)>,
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

async fn pending(pve: &Pve<'_>) -> Result<Vec<(String, String)>> {
    let mut lists: Vec<_> =
        ["zone", "controller", "vnet"].map(|key| (key, format!("/cluster/sdn/{key}s"))).into();
    let mut found = Vec::new();
    while let Some((key, path)) = lists.pop() {
        for row in rows(&path, &pve.query(&path, &[("pending", "1")]).await?)? {
            let (id, state) = (field(row, key), field(row, "state"));
            if key == "vnet" && state != "deleted" {
                lists.push(("subnet", subnets_path(&id)));
            }
            found.extend((!state.is_empty()).then(|| (format!("SDN {key} {id}"), state)));
        }
    }
    found.sort();
    Ok(found)
}

impl Module for SdnApply {
    type Seen = Seen;

    async fn observe(&self, look: &Look) -> Result<Seen> {
        let pve = look.pve()?;
        let applied = look.done(APPLY).is_some();
        let mut seen = Seen { sent: applied || look.uncertain(APPLY), ..Seen::default() };
        match pve.fact(PENDING) {
            Some(foreseen) if foreseen == true => {
                if pve.fact(APPLY).is_none() {
                    seen.pending = pending(&pve).await?;
                }
                seen.pending.push(("SDN".to_owned(), "changed".to_owned()));
            }
            Some(_) => return Ok(seen),
            None if applied => {}
            None => seen.pending = pending(&pve).await?,
        }
        seen.began_with_edits = look.pin("edits", || Ok((!seen.pending.is_empty()).into()))? == true;
        let role = format!("reloading the network, in a forecast: {}", look.check_mode());
        seen.leads = pve.disagreement(&role, look.host().unwrap_or_default()).is_none();
        if look.check_mode() {
            let vnets = pve.shared(VNET.list, &[]).await?;
            seen.vnets = rows("vnets", &vnets)?.iter().map(|vnet| field(vnet, "vnet")).collect();
        }
        for node in pve.nodes().await?.iter().filter(|node| node.online && seen.pending.is_empty()) {
            let zones = pve.shared_now(&format!("/nodes/{}/sdn/zones", node.name), &[]).await?;
            let zones = rows("zones", &zones)?.iter();
            seen.zones.extend(
                zones.map(|zone| (node.name.to_string(), field(zone, "zone"), field(zone, "status"))),
            );
        }
        Ok(seen)
    }

    fn plan(&self, seen: Seen) -> Result<Plan> {
        let down: Vec<_> = seen.zones.iter().filter(|(.., status)| status != "available").collect();
        let told =
            |(node, zone, status): &&(String, String, String)| format!("zone {zone} on {node} ({status})");
        // PVE commits first and reloads afterwards, so the nodes can be behind although nothing is pending. They
        // show it only by their zones, of which there may be none left.
        let behind = down.iter().filter(|(.., status)| status == "pending");
        let behind =
            behind.map(|(node, zone, _)| (format!("SDN zone {zone} on {node}"), "pending".to_owned()));
        let edits: Vec<_> = seen.pending.iter().cloned().chain(behind).collect();
        let reloads = seen.leads && !seen.sent && (seen.began_with_edits || !edits.is_empty());
        if reloads || !seen.pending.is_empty() {
            let step = Step::api(APPLY, Request::put("/cluster/sdn")).exclusive(PENDING).patient();
            let step = step
                .requires("/sdn", "SDN.Allocate")
                .predicts_fact(PENDING, false)
                .predicts_fact(APPLY, true);
            let step =
                seen.vnets.iter().fold(step, |step, vnet| step.predicts_fact(format!("bridge {vnet}"), true));
            let diffs =
                edits.into_iter().map(|(what, state)| Diff::value(what, Some(state), Some("applied".into())));
            return Ok(Change::new(Report::new()).step(step).diffs(diffs).into());
        }
        if let Some(zone) = down.first().filter(|_| seen.sent || seen.began_with_edits || !edits.is_empty()) {
            let wait = Wait::new(format!("{} to come up", told(zone)))
                .at_most(Duration::from_secs(self.timeout.unwrap_or(120)));
            return Ok(wait
                .help("the node's last `srvreload` task says why; `timeout` sets how long to wait")
                .into());
        }
        let mut zones = serde_json::json!({});
        for (node, zone, status) in &seen.zones {
            zones[node][zone] = status.as_str().into();
        }
        Ok(Report::new()
            .with("zones", zones)
            .warn_all(down.iter().map(|zone| format!("{} is not up", told(zone))))
            .into())
    }
}
