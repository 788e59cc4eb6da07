//! What stands in the way of removing an object, and what PVE removes along with it.
//!
//! PVE checks few references: it removes an IP set that a rule names, or a vnet that a NIC is on, without a word.
//! The checks go by the object's API path, so `pve_resource` gets the same ones as the object's own module.

mod cascade;
mod firewall;
mod guests;
mod mappings;
mod network;

use pvbook_cluster::objects::{
    BACKUP_JOBS, HA_RESOURCES, NOTIFICATION_MATCHERS, ObjectId, ObjectList, POOLS, REALM_SYNC_JOBS,
    USERS, field, items,
};
use pvbook_converge::{Diff, Error, ErrorKind, Found, Guest, Json, Pve, Result};
use pvbook_pve::{NodeName, Version};

pub(super) const SYNC_JOBS_SINCE: Version = Version::new(8, 0);

/// How many users of an object an error names.
const NAMED_USERS: usize = 5;

/// Who uses an object.
#[derive(Default)]
pub(crate) struct Usage {
    users: Vec<String>,
    /// Why there may be further users.
    gaps: Vec<String>,
}

impl Usage {
    /// The guests that name a volume. `node` limits them to the node that has it, if it is not shared.
    pub async fn of_volume(pve: &Pve<'_>, volid: &str, node: Option<&NodeName>) -> Result<Self> {
        let mut usage = Self::default();
        for guest in usage.guests_mentioning(pve, volid, node).await? {
            usage.add_settings(&guest, |_, value| {
                guests::volumes(value).any(|volume| volume == volid)
            });
        }
        Ok(usage)
    }

    /// A running guest that has the volume, as far as the login can see.
    pub async fn running_with_volume(
        pve: &Pve<'_>,
        volid: &str,
        node: Option<&NodeName>,
    ) -> Result<Option<Guest>> {
        for guest in Self::default().guests_mentioning(pve, volid, node).await? {
            let has_it = guests::settings(&guest)
                .any(|(_, value)| guests::volumes(value).any(|volume| volume == volid));
            if has_it && pve.power(&guest).await?.running {
                return Ok(Some(guest));
            }
        }
        Ok(None)
    }

    /// Refuses the removal of `what` if it has a user, or may have one.
    pub fn refuse_removal(&self, what: &str) -> Result<()> {
        if !self.users.is_empty() {
            let error = Error::setup(format!("{what} is in use: {}", listing(&self.users)));
            return Err(error.help("change or remove those first, or set `force: true`"));
        }
        match self.gaps.first() {
            Some(gap) => Err(
                Error::setup(format!("cannot tell whether {what} is in use: {gap}"))
                    .help("`force: true` removes it all the same"),
            ),
            None => Ok(()),
        }
    }

    /// What was read at `path`. If that is out of the login's sight or reach, it is empty and leaves a gap.
    fn rows<T: Default>(&mut self, path: &str, reply: Result<T>) -> Result<T> {
        match reply {
            Ok(rows) => return Ok(rows),
            Err(error) if error.is_forbidden() => {
                self.gaps.push(format!("this login may not read {path}"))
            }
            Err(error) if error.kind() == ErrorKind::Unreachable => {
                self.gaps.push(error.message().to_owned())
            }
            // It has gone since it was listed.
            Err(error) if error.pve().is_some_and(|pve| pve.is_missing_guest()) => {}
            Err(error) => return Err(error),
        }
        Ok(T::default())
    }

    async fn read(&mut self, pve: &Pve<'_>, path: &str) -> Result<Vec<Json>> {
        self.rows(path, pve.objects(ObjectList::new(path, "")).await)
    }

    async fn add_backup_jobs(&mut self, pve: &Pve<'_>, uses: impl Fn(&Json) -> bool) -> Result<()> {
        for job in self.rows(BACKUP_JOBS.path, pve.objects(BACKUP_JOBS).await)? {
            if uses(&job) {
                self.users.push(format!("backup job {}", field(&job, "id")));
            }
        }
        Ok(())
    }

    async fn add_storage_users(&mut self, pve: &Pve<'_>, id: &str) -> Result<()> {
        let prefix = format!("{id}:");
        for guest in self.guests_mentioning(pve, &prefix, None).await? {
            self.add_settings(&guest, |key, value| {
                let has_volume = guests::volumes(value).any(|volume| volume.starts_with(&prefix));
                has_volume && key != "description"
            });
        }
        let fleeces = |job: &Json| {
            field(job, "fleecing")
                .split(',')
                .any(|part| part == format!("storage={id}"))
        };
        self.add_backup_jobs(pve, |job| field(job, "storage") == id || fleeces(job))
            .await
    }

    fn add_members(&mut self, group: &Json) {
        let mut members = items(group, "users");
        members.sort();
        self.users
            .extend(members.iter().map(|user| format!("user {user}")));
    }

    /// PVE keeps a removed realm's users with their grants, and a new realm of that name would inherit them.
    async fn add_realm_users(&mut self, pve: &Pve<'_>, realm: &str) -> Result<()> {
        let groups = "/access/groups";
        if !pve.may(groups, "Sys.Audit").await? && !pve.may(groups, "User.Modify").await? {
            self.gaps
                .push(format!("seeing all users takes Sys.Audit on {groups}"));
        }
        for user in pve.objects(USERS).await? {
            let id = field(&user, USERS.key);
            if id.ends_with(&format!("@{realm}")) {
                self.users.push(format!("user {id}"));
            }
        }
        if pve.version().await? >= SYNC_JOBS_SINCE {
            for job in self.rows(REALM_SYNC_JOBS.path, pve.objects(REALM_SYNC_JOBS).await)? {
                if job["realm"] == realm {
                    self.users.push(format!("sync job {}", field(&job, "id")));
                }
            }
        }
        self.users.sort();
        Ok(())
    }

    async fn add_grants_of_role(&mut self, pve: &Pve<'_>, role: &ObjectId) -> Result<()> {
        if !pve.may("/access", "Sys.Audit").await? {
            self.gaps
                .push("seeing all grants takes Sys.Audit on /access".to_owned());
        }
        let grants = pve.grants_lost_with(role).await?;
        self.users.extend(grants.iter().map(ToString::to_string));
        Ok(())
    }
}

fn listing(users: &[String]) -> String {
    let named = users
        .iter()
        .take(NAMED_USERS)
        .map(String::as_str)
        .collect::<Vec<_>>()
        .join(", ");
    match users.len().saturating_sub(NAMED_USERS) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

async fn usage(pve: &Pve<'_>, list: &[&str], object: &ObjectId, row: &Json) -> Result<Usage> {
    let id = object.id.as_str();
    let mut usage = Usage::default();
    match list {
        ["storage"] => usage.add_storage_users(pve, id).await?,
        ["pools"] => {
            usage
                .add_backup_jobs(pve, |job| field(job, "pool") == id)
                .await?
        }
        ["access", "groups"] => usage.add_members(row),
        ["access", "roles"] => usage.add_grants_of_role(pve, object).await?,
        ["access", "domains"] => usage.add_realm_users(pve, id).await?,
        ["cluster", "mapping", kind] => usage = Usage::of_mapping(pve, kind, id, None).await?,
        ["cluster", "sdn", "vnets"] => usage.add_vnet_users(pve, id).await?,
        ["cluster", "sdn", "vnets", vnet, "subnets"] => {
            usage.add_subnet_users(pve, vnet, row).await?
        }
        ["cluster", "firewall", kind] => usage.add_cluster_firewall_users(pve, kind, id).await?,
        ["nodes", _, "qemu" | "lxc", vmid, "firewall", kind] => {
            usage
                .add_guest_firewall_users(pve, vmid.parse()?, kind, id)
                .await?;
        }
        ["nodes", _, "storage", _, "content"] => usage = Usage::of_volume(pve, id, None).await?,
        _ => {}
    }
    Ok(usage)
}

/// What PVE itself will not leave without the object, so that `force` is no way past it.
async fn dependents(pve: &Pve<'_>, list: &[&str], object: &ObjectId) -> Result<Vec<String>> {
    let subnets = format!("{}/subnets", object.path());
    // With the field by which they name the object, unless they are listed below it.
    let (noun, others, reference) = match list {
        ["cluster", "sdn", "zones"] => (
            "vnet",
            ObjectList::new("/cluster/sdn/vnets", "vnet"),
            Some("zone"),
        ),
        ["cluster", "sdn", "vnets"] => ("subnet", ObjectList::new(&subnets, "cidr"), None),
        ["cluster", "ha", "groups"] => ("HA resource", HA_RESOURCES, Some("group")),
        ["cluster", "notifications", "endpoints", _] => {
            ("matcher", NOTIFICATION_MATCHERS, Some("target"))
        }
        _ => return Ok(Vec::new()),
    };
    let rows = match pve.objects(others).await {
        // The vnet has gone since it was listed, as when an unanswered removal lands.
        Err(error) if error.pve_said("does not exist") => Vec::new(),
        rows => rows?,
    };
    let mut found = Vec::new();
    for row in rows {
        if reference.is_none_or(|key| items(&row, key).contains(&object.id)) {
            found.push(format!("{noun} {}", field(&row, others.key)));
        }
    }
    found.sort();
    Ok(found)
}

/// PVE removes a pool only when it has no members and no pools within it (pve-manager, `delete_pool` in
/// `API2/Pool.pm`).
async fn check_pool_is_empty(pve: &Pve<'_>, pool: &str) -> Result<()> {
    let mut held = Vec::new();
    for other in pve.cached_objects(POOLS).await? {
        let other = field(&other, POOLS.key);
        if other.starts_with(&format!("{pool}/")) {
            held.push(format!("pool {other}"));
        }
    }
    held.sort();
    for storage in pve.pool_storages(pool).await? {
        held.push(format!("storage {storage}"));
    }
    for vmid in pve.pool_guests(pool).await? {
        if held.len() >= NAMED_USERS {
            break;
        }
        // PVE does not count a member whose guest is gone.
        if !matches!(pve.guest(vmid).await, Ok(Found::Absent)) {
            held.push(format!("guest {vmid}"));
        }
    }
    if held.is_empty() {
        return Ok(());
    }
    let error = Error::setup(format!(
        "pool {pool} is not empty: it has {}",
        held.join(", ")
    ));
    Err(error.help("take them out first, with `pve_pool_member` and `state: absent`"))
}

/// Refuses the removal if the object is in use, and otherwise returns all that goes with it.
pub(super) async fn prepare(
    pve: &Pve<'_>,
    object: &ObjectId,
    name: &str,
    row: &Json,
    force: bool,
) -> Result<Vec<Diff>> {
    let list: Vec<&str> = object.list.split('/').skip(1).collect();
    let dependents = dependents(pve, &list, object).await?;
    if !dependents.is_empty() {
        let error = Error::setup(format!("{name} is in use: {}", listing(&dependents)));
        return Err(error.help("change or remove those first"));
    }
    if !force {
        usage(pve, &list, object, row).await?.refuse_removal(name)?;
    }
    if object.is_in(POOLS) {
        match check_pool_is_empty(pve, &object.id).await {
            // It has gone since it was listed, as when an unanswered removal lands.
            Err(error) if error.pve_said("does not exist") => {}
            checked => checked?,
        }
    }
    cascade::losses(pve, &list, object, name, row).await
}

/// The line of a plan for something that goes with a removed object.
pub(super) fn loss(what: impl Into<String>) -> Diff {
    Diff::value(what, Some("present".into()), None).impact(pvbook_converge::Impact::Destroys)
}
