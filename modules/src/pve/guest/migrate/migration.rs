//! One guest's migration: the request, and waiting for HA and for its arrival.

use pvbook_converge::{
    Diff, Effect, Error, Guest, GuestKind, Impact, Node, Observer, Pve, Result, Step, Wait,
};
use pvbook_pve::Request;

use super::destination::choose;
use super::ha_rules::HaRules;
use super::outcome::{self, Arrival, departures, interpret};
use super::replication;
use super::route::{Route, check_copies, drive_at, is_mirrored};
use crate::pve::guest::common::{follow_up, wait_for_ha_manager, wait_until_idle};
use crate::pve::guest::drive::{VolumeNames, apply_pending};

#[derive(Clone, Copy, Default)]
pub(super) struct MigrationOptions<'a> {
    /// If a running guest is refused, what to tell the user.
    pub if_running: Option<&'a str>,
    pub storage: Option<&'a str>,
    pub bwlimit: Option<u64>,
    pub timeout: Option<u32>,
}

impl MigrationOptions<'_> {
    /// The first of the arguments that only a migration without HA heeds.
    fn first_given(&self) -> Option<&'static str> {
        if self.storage.is_some() {
            Some("target_storage")
        } else if self.bwlimit.is_some() {
            Some("bwlimit")
        } else if self.timeout.is_some() {
            Some("timeout")
        } else {
            None
        }
    }
}

pub(super) struct Migration {
    guest: Guest,
    after: Guest,
    route: Route,
    request: Request,
    running: bool,
    renames_storage: bool,
    replication: Vec<Effect>,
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
        options: MigrationOptions<'_>,
    ) -> Result<Self> {
        let label = label(&guest);
        let attempts = departures(observer, pve, &guest).await?;
        let was_sent = observer.done(&label).is_some() || observer.uncertain(&label);
        if was_sent && let Some(why) = attempts.failure() {
            let help = format!(
                "the cause is in the log of its last migration task on {}",
                guest.node
            );
            return Err(Error::failed(format!("cannot {label}: {why}")).help(help));
        }
        // The lock is waited for here and not by the executor, so that in a drain one locked guest holds up no other.
        wait_until_idle(pve, &guest).await?;
        let power = pve.power(&guest).await?;
        if let Some(wait) = wait_for_ha_manager(&guest, &power)? {
            return Err(wait.into());
        }
        if observer.done(&label).is_some() {
            // Under HA the task only files a request.
            return Err(follow_up(&guest, &format!("be moved off {} by HA", guest.node)).into());
        }
        if let Some(help) = options.if_running.filter(|_| power.running) {
            return Err(Error::failed(format!("{guest} is running")).help(help));
        }
        if power.ha_managed
            && let Some(argument) = options.first_given()
        {
            let problem = format!(
                "HA moves {guest}, and would ignore `target_storage`, `bwlimit` and `timeout`"
            );
            return Err(Error::failed(problem).help("leave them out").at(argument));
        }
        observer.pin(&running_key(&guest), || Ok(power.running.into()))?;
        let (rules, warnings) = HaRules::with_warnings(pve, &guest, &power).await?;
        let route = choose(pve, &guest, power.running, choices, &rules, options.storage).await?;
        check_copies(pve, &guest, &route, power.running).await?;
        let storage = options.storage.filter(|_| !route.copies.is_empty());
        let request = request(
            &guest,
            &route,
            power.running,
            MigrationOptions { storage, ..options },
        );
        let after = arrived(observer, pve, &guest, &route, power.running).await?;
        let replication = replication::effects_of_move(pve, &guest, &route.target).await?;
        Ok(Self {
            guest,
            after,
            route,
            request,
            running: power.running,
            renames_storage: storage.is_some(),
            replication,
            companions: rules.companions,
            warnings,
        })
    }

    pub fn diff(&self, key: &str) -> Diff {
        let mut impact = Impact::Live;
        if self.running && self.guest.kind == GuestKind::Container {
            impact = Impact::Downtime;
        }
        let (source, target) = (self.guest.node.to_string(), self.route.target.to_string());
        Diff::value(key, Some(source), Some(target)).impact(impact)
    }

    pub fn step(self) -> Step {
        let Self {
            guest,
            after,
            route,
            ..
        } = self;
        let mut step = Step::api(label(&guest), self.request, Effect::update_guest(after))
            .on_guest_despite_lock(guest.vmid)
            .heavy(&guest.node)
            .requires(guest.acl(), "VM.Migrate");
        for effect in self.replication {
            step = step.effect(effect);
        }
        for mut companion in self.companions {
            companion.node = route.target.clone();
            step = step.effect(Effect::update_guest(companion));
        }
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

fn request(guest: &Guest, route: &Route, running: bool, options: MigrationOptions<'_>) -> Request {
    let mut request = Request::post(guest.path("/migrate")).param("target", &route.target);
    if running {
        request = match guest.kind {
            GuestKind::Vm => request.param("online", 1).param("with-local-disks", 1),
            GuestKind::Container => request.param("restart", 1),
        };
        if let Some(seconds) = options.timeout {
            request = request.param("timeout", seconds);
        }
    }
    if let Some(storage) = options.storage {
        request = match guest.kind {
            GuestKind::Vm => request.param("targetstorage", storage),
            GuestKind::Container => request.param("target-storage", storage),
        };
    }
    if let Some(limit) = options.bwlimit {
        request = request.param("bwlimit", limit);
    }
    request
}

/// The guest at the end of its route. PVE first sends the volumes that keep their numbers, and then allocates new
/// ones for those that QEMU mirrors (qemu-server, `phase1` and `phase2` in QemuMigrate.pm).
async fn arrived(
    observer: &Observer,
    pve: &Pve<'_>,
    guest: &Guest,
    route: &Route,
    running: bool,
) -> Result<Guest> {
    let receivers: Vec<_> = route
        .copies
        .iter()
        .map(|(_, storage)| storage.clone())
        .collect();
    let mut names = VolumeNames::observe(observer, pve, guest, &receivers).await?;
    let mut copies = Vec::new();
    for (slot, storage) in &route.copies {
        let drive = drive_at(guest, slot)?;
        copies.push((is_mirrored(guest, &drive, running), drive, storage));
    }
    copies.sort_by_key(|(is_mirrored, ..)| *is_mirrored);
    let mut after = guest.clone();
    after.node = route.target.clone();
    for (is_mirrored, drive, storage) in copies {
        let is_base = drive.is_base();
        let mut copy = if is_mirrored {
            names.copy(drive, &storage.id, None)?
        } else {
            names.migrate(drive, &storage.id)?
        };
        if is_base {
            copy = copy.into_base()?;
        }
        after.set(&copy.slot, Some(copy.props.to_string()));
    }
    if running && guest.kind == GuestKind::Container {
        // It is stopped and started again on its way.
        apply_pending(&mut after)?;
    }
    Ok(after)
}
