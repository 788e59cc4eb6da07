//! Choosing the node that a guest migrates to.

use std::collections::HashSet;

use pvbook_converge::{Error, Guest, GuestKind, NewGuest, Node, Pve, Result};
use pvbook_pve::NodeName;

use super::devices;
use super::ha_rules::HaRules;
use super::replication::replicas;
use super::route::Route;
use crate::pve::guest::memory_bytes;

/// The route to the best of `choices`. A single choice is taken whatever its free memory.
pub(super) async fn choose(
    pve: &Pve<'_>,
    guest: &Guest,
    running: bool,
    choices: &[Node],
    rules: &HaRules,
    storage: Option<&str>,
) -> Result<Route> {
    let replicas = replicas(pve, guest).await?;
    let must_reach_replica = running && guest.kind == GuestKind::Vm && !replicas.is_empty();
    let mut routes = Vec::new();
    let mut refusals = Vec::new();
    for node in choices.iter().filter(|node| node.name != guest.node) {
        if must_reach_replica && !replicas.contains(&node.name) {
            refusals.push(no_replica_there(&replicas));
            continue;
        }
        match route_to(pve, guest, running, node, rules, storage).await {
            Ok(route) => routes.push(route),
            Err(problems) => refusals.extend(problems.split()),
        }
    }
    if routes.is_empty() {
        let mut messages = HashSet::new();
        refusals.retain(|refusal| messages.insert(refusal.message().to_owned()));
        let context = format!("cannot migrate {guest}");
        Error::all(
            refusals
                .into_iter()
                .map(|refusal| refusal.context(&context)),
        )?;
    } else if choices.len() > 1 {
        let eligible: Vec<_> = routes.iter().map(|route| route.target.clone()).collect();
        let chosen = by_free_memory(pve, guest, running, rules, &eligible, &replicas).await?;
        routes.retain(|route| route.target == chosen);
    }
    routes
        .pop()
        .ok_or_else(|| Error::failed(format!("there is no other node for {guest}")))
}

fn no_replica_there(replicas: &[NodeName]) -> Error {
    let names: Vec<_> = replicas.iter().map(NodeName::as_str).collect();
    let problem = format!(
        "it is replicated to {}, and PVE moves it live to no other node",
        names.join(", ")
    );
    Error::failed(problem).help("stop it first, or add a replication job for the target")
}

/// The route to a node that HA accepts, and that has what the guest and its companions need.
async fn route_to(
    pve: &Pve<'_>,
    guest: &Guest,
    running: bool,
    node: &Node,
    rules: &HaRules,
    storage: Option<&str>,
) -> Result<Route> {
    rules.check(&node.name)?;
    devices::check(pve, guest, running, &node.name).await?;
    for companion in &rules.companions {
        if companion.node != node.name {
            let power = pve.power(companion).await?;
            devices::check(pve, companion, power.running, &node.name).await?;
            Route::to(pve, companion, node, None).await?;
        }
    }
    Route::to(pve, guest, node, storage).await
}

async fn by_free_memory(
    pve: &Pve<'_>,
    guest: &Guest,
    running: bool,
    rules: &HaRules,
    eligible: &[NodeName],
    replicas: &[NodeName],
) -> Result<NodeName> {
    // Guests that HA keeps together are placed as one, under the name of the one with the lowest id.
    let mut first = guest;
    let mut memory = memory_bytes(guest.get("memory"));
    for companion in &rules.companions {
        memory += memory_bytes(companion.get("memory"));
        if companion.vmid < first.vmid {
            first = companion;
        }
    }
    let newcomer = NewGuest {
        kind: guest.kind,
        name: &format!("{first} from {}", guest.node),
        memory_bytes: if running { memory } else { 0 },
    };
    // A node that has a replica is sent only what has changed.
    let mut preferred = eligible.to_vec();
    preferred.retain(|node| replicas.contains(node));
    if !preferred.is_empty()
        && let Ok(node) = pve.place(&newcomer, &preferred).await
    {
        return Ok(node);
    }
    let placed = pve.place(&newcomer, eligible).await;
    placed.map_err(|error| error.help("name one node as the target to overcommit it"))
}
