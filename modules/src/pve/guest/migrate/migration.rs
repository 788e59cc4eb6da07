//! One guest's migration: choosing its node, the request, and waiting for HA and for its arrival.

use pvbook_converge::{
    Diff, Effect, Error, Guest, GuestKind, Impact, NewGuest, Node, Observer, Pve, Result, Step,
    Wait,
};
use pvbook_pve::props::Props;
use pvbook_pve::{NodeName, Request};

use super::devices;
use super::ha_rules::HaRules;
use super::outcome::{self, Arrival, departures, interpret};
use super::route::{Route, check_copies, replicas};
use crate::pve::guest::common::{follow_up, wait_for_ha_manager};

#[derive(Clone, Copy, Default)]
pub(super) struct MigrationOptions<'a> {
    /// If a running guest is refused, what to tell the user.
    pub if_running: Option<&'a str>,
    pub storage: Option<&'a str>,
    pub bwlimit: Option<u64>,
    pub timeout: Option<u32>,
}

pub(super) struct Migration {
    guest: Guest,
    after: Guest,
    route: Route,
    request: Request,
    running: bool,
    renames_storage: bool,
    /// The guests that HA moves along with it.
    pub companions: Vec<Guest>,
    pub warnings: Vec<String>,
}

fn label(guest: &Guest) -> String {
    format!("migrate {guest}")
}

fn running_key(guest: &Guest) -> String {
    format!("{} was running", guest.vmid)
}

pub(super) fn task_type(kind: GuestKind) -> &'static str {
    if kind == GuestKind::Vm {
        "qmigrate"
    } else {
        "vzmigrate"
    }
}

/// Waits out the end of a migration: the config moves before the lock goes, and a container starts after that.
pub(super) async fn arrival(observer: &Observer, pve: &Pve<'_>, guest: &Guest) -> Result<Arrival> {
    let arrival = outcome::arrived(observer, pve, guest, &label(guest)).await?;
    if guest.lock() == Some("migrate") {
        let wait = Wait::new(format!("the migration of {guest} to end")).help(format!(
            "if no task is moving it, it is left locked on {}: see the task history",
            guest.node
        ));
        return Err(wait.into());
    }
    let ran = observer
        .pinned(&running_key(guest))
        .is_some_and(|ran| ran == true);
    if ran && !pve.power(guest).await?.running {
        return Err(follow_up(guest, &format!("run again on {}", guest.node)).into());
    }
    Ok(arrival)
}

impl Migration {
    /// The migration to the best of `choices`. One choice is taken whatever its free memory.
    pub async fn observe(
        observer: &Observer,
        pve: &Pve<'_>,
        guest: Guest,
        choices: &[Node],
        manner: MigrationOptions<'_>,
    ) -> Result<Self> {
        let label = label(&guest);
        let attempts = departures(observer, pve, &guest).await?;
        if let Some(why) = attempts
            .failure()
            .filter(|_| observer.done(&label).is_some() || observer.uncertain(&label))
        {
            return Err(
                Error::failed(format!("cannot {label}: {why}")).help(format!(
                    "the cause is in the log of its last migration task on {}",
                    guest.node
                )),
            );
        }
        if let Some(wait) = pve
            .blocking_lock(&guest)
            .await?
            .or(pve.wait_for_running_task(&guest).await?)
        {
            return Err(wait.into());
        }
        let power = pve.power(&guest).await?;
        if let Some(wait) = wait_for_ha_manager(&guest, &power)? {
            return Err(wait.into());
        }
        if observer.done(&label).is_some() {
            // Under HA the task only files a request.
            return Err(follow_up(&guest, &format!("be moved off {} by HA", guest.node)).into());
        }
        if let Some(help) = manner.if_running.filter(|_| power.running) {
            return Err(Error::failed(format!("{guest} is running")).help(help));
        }
        if power.ha_managed
            && (manner.storage.is_some() || manner.bwlimit.is_some() || manner.timeout.is_some())
        {
            return Err(Error::failed(format!(
                "HA moves {guest}, and would ignore `target_storage`, `bwlimit` and `timeout`"
            ))
            .help("leave them out"));
        }
        observer.pin(&running_key(&guest), || Ok(power.running.into()))?;
        let (rules, warnings) = HaRules::with_warnings(pve, &guest, &power).await?;
        let route = choose(pve, &guest, power.running, choices, &rules, manner.storage).await?;
        check_copies(pve, &guest, &route, power.running).await?;
        let storage = manner.storage.filter(|_| !route.copies.is_empty());
        let request = request(
            &guest,
            &route,
            power.running,
            MigrationOptions { storage, ..manner },
        );
        let after = arrived(&guest, &route)?;
        let (running, renames_storage) = (power.running, storage.is_some());
        Ok(Self {
            guest,
            after,
            route,
            request,
            running,
            renames_storage,
            companions: rules.companions,
            warnings,
        })
    }

    pub fn diff(&self, key: &str) -> Diff {
        let restarts = self.running && self.guest.kind == GuestKind::Container;
        Diff::value(
            key,
            Some(self.guest.node.to_string()),
            Some(self.route.target.to_string()),
        )
        .impact(if restarts {
            Impact::Downtime
        } else {
            Impact::Live
        })
    }

    pub fn step(self) -> Step {
        let Self {
            guest,
            after,
            route,
            ..
        } = self;
        let mut step = Step::api_without_effect(label(&guest), self.request)
            .on_guest_despite_lock(guest.vmid)
            .heavy(&guest.node)
            .requires(guest.acl(), "VM.Migrate")
            .effect(Effect::update_guest(after));
        for (_, storage) in &route.copies {
            step = step.loads(storage);
            if self.renames_storage {
                step = step
                    .requires(storage.acl(), "Datastore.AllocateSpace")
                    .requires(guest.acl(), "VM.Config.Disk");
            }
        }
        interpret(step, &guest, &route.copies)
    }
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
    for companion in rules
        .companions
        .iter()
        .filter(|companion| companion.node != node.name)
    {
        devices::check(
            pve,
            companion,
            pve.power(companion).await?.running,
            &node.name,
        )
        .await?;
        Route::to(pve, companion, node, None).await?;
    }
    Route::to(pve, guest, node, storage).await
}

async fn choose(
    pve: &Pve<'_>,
    guest: &Guest,
    running: bool,
    choices: &[Node],
    rules: &HaRules,
    storage: Option<&str>,
) -> Result<Route> {
    let (mut routes, mut reasons) = (Vec::new(), Vec::<Error>::new());
    let replicas = replicas(pve, guest).await?;
    let live = running && guest.kind == GuestKind::Vm;
    for node in choices.iter().filter(|node| node.name != guest.node) {
        if live && !replicas.is_empty() && !replicas.contains(&node.name) {
            let names = replicas
                .iter()
                .map(NodeName::as_str)
                .collect::<Vec<_>>()
                .join(", ");
            reasons.push(
                Error::failed(format!(
                    "it is replicated to {names}, and PVE moves it live to no other node"
                ))
                .help("stop it first, or add a replication job for the target"),
            );
            continue;
        }
        match route_to(pve, guest, running, node, rules, storage).await {
            Ok(route) => routes.push(route),
            Err(problems) => reasons.extend(problems.split()),
        }
    }
    let nowhere = || Error::failed(format!("there is no other node for {guest}"));
    if routes.is_empty() {
        let mut said = std::collections::HashSet::new();
        let reasons = reasons
            .into_iter()
            .filter(|reason| said.insert(reason.message().to_owned()));
        Error::all(reasons.map(|reason| reason.context(format_args!("cannot {}", label(guest)))))?;
        return Err(nowhere());
    }
    if choices.len() > 1 {
        // Guests that HA keeps together are placed as one, under the same name.
        let party: Vec<_> = rules.companions.iter().chain([guest]).collect();
        let memory = party
            .iter()
            .map(|member| crate::pve::guest::memory_bytes(member.get("memory")));
        let memory_bytes = if running { memory.sum() } else { 0 };
        let first = party
            .iter()
            .min_by_key(|member| member.vmid)
            .unwrap_or(&guest);
        let name = format!("{first} from {}", guest.node);
        let eligible = routes
            .iter()
            .map(|route| route.target.clone())
            .collect::<Vec<_>>();
        let newcomer = NewGuest {
            kind: guest.kind,
            name: &name,
            memory_bytes,
        };
        // A node that has a replica is sent only what has changed.
        let preferred = eligible
            .iter()
            .filter(|node| replicas.contains(node))
            .cloned()
            .collect::<Vec<_>>();
        let mut chosen = pve
            .place(
                &newcomer,
                if preferred.is_empty() {
                    &eligible
                } else {
                    &preferred
                },
            )
            .await;
        if chosen.is_err() && !preferred.is_empty() {
            chosen = pve.place(&newcomer, &eligible).await;
        }
        let chosen =
            chosen.map_err(|error| error.help("name one node as the target to overcommit it"))?;
        routes.retain(|route| route.target == chosen);
    }
    routes.pop().ok_or_else(nowhere)
}

fn request(guest: &Guest, route: &Route, running: bool, manner: MigrationOptions<'_>) -> Request {
    let vm = guest.kind == GuestKind::Vm;
    let flag = |on: bool| on.then(|| "1".to_owned());
    let optional = [
        (if vm { "online" } else { "restart" }, flag(running)),
        ("with-local-disks", flag(vm && running)),
        (
            "timeout",
            manner
                .timeout
                .filter(|_| running)
                .map(|seconds| seconds.to_string()),
        ),
        (
            if vm {
                "targetstorage"
            } else {
                "target-storage"
            },
            manner.storage.map(str::to_owned),
        ),
        ("bwlimit", manner.bwlimit.map(|limit| limit.to_string())),
    ];
    let request = Request::post(guest.path("/migrate")).param("target", &route.target);
    let given = optional
        .into_iter()
        .filter_map(|(key, value)| Some((key, value?)));
    given.fold(request, |request, (key, value)| request.param(key, value))
}

/// The guest at the end of its route.
fn arrived(guest: &Guest, route: &Route) -> Result<Guest> {
    let mut after = guest.clone();
    after.node = route.target.clone();
    for (key, storage) in &route.copies {
        let mut props = Props::parse(key, guest.get(key).unwrap_or_default())?;
        let name = props
            .get("file")
            .and_then(|volume| volume.split_once(':'))
            .unwrap_or_default()
            .1
            .to_owned();
        props.set("file", &format!("{}:{name}", storage.id))?;
        after.config.insert(key.clone(), props.to_string());
    }
    Ok(after)
}
