//! What stands in the way of removing an object, and what PVE removes along with it.
//!
//! PVE checks few references: it removes an IP set that a rule names, or a vnet that a NIC is on, without a word.
//! The checks go by the object's API path, so `pve_resource` gets the same ones as the object's own module.

mod cascade;
mod firewall;
mod guests;
mod network;

use pvbook_converge::{Diff, Error, ErrorKind, Guest, Json, Pve, Result};
use pvbook_pve::NodeName;

use super::fields::{field, rows};
use super::object::{Kind, Observed};
use super::users::USER;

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

    /// The rows of a list. One that is out of the login's sight or reach leaves a gap.
    fn rows(&mut self, path: &str, reply: Result<std::rc::Rc<Json>>) -> Result<Vec<Json>> {
        match reply {
            Ok(listed) => return Ok(rows(path, &listed)?.to_vec()),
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
        Ok(Vec::new())
    }

    async fn read(&mut self, pve: &Pve<'_>, path: &str) -> Result<Vec<Json>> {
        self.rows(path, pve.shared_now(path, &[]).await)
    }

    async fn add_backup_jobs(&mut self, pve: &Pve<'_>, uses: impl Fn(&Json) -> bool) -> Result<()> {
        for job in self.read(pve, "/cluster/backup").await? {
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

    async fn add_members(&mut self, pve: &Pve<'_>, id: &str, group: &Json) -> Result<()> {
        let mut members: Vec<String> = field(group, "users")
            .split_terminator(',')
            .map(str::to_owned)
            .collect();
        // A forecast knows of changed memberships only from the list of users.
        if let Some(foreseen) = pve.fact(USER.list) {
            let is_member =
                |user: &&Json| field(user, "groups").split(',').any(|group| group == id);
            members = rows("users", &foreseen)?
                .iter()
                .filter(is_member)
                .map(|user| field(user, USER.key))
                .collect();
        }
        members.sort();
        self.users
            .extend(members.iter().map(|user| format!("user {user}")));
        Ok(())
    }

    async fn add_grants_of_role(&mut self, pve: &Pve<'_>, role: &str) -> Result<()> {
        if !pve.may("/access", "Sys.Audit").await? {
            self.gaps
                .push("seeing all grants takes Sys.Audit on /access".to_owned());
        }
        let grants = super::acl::grants_naming(pve, "roleid", role).await?.0;
        self.users.extend(grants.iter().map(super::acl::describe));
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

async fn usage(pve: &Pve<'_>, list: &[&str], id: &str, object: &Json) -> Result<Usage> {
    let mut usage = Usage::default();
    match list {
        ["storage"] => usage.add_storage_users(pve, id).await?,
        ["pools"] => {
            usage
                .add_backup_jobs(pve, |job| field(job, "pool") == id)
                .await?
        }
        ["access", "groups"] => usage.add_members(pve, id, object).await?,
        ["access", "roles"] => usage.add_grants_of_role(pve, id).await?,
        ["cluster", "sdn", "vnets"] => usage.add_vnet_users(pve, id).await?,
        ["cluster", "sdn", "vnets", vnet, "subnets"] => {
            usage.add_subnet_users(pve, vnet, object).await?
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
async fn dependents(pve: &Pve<'_>, list: &[&str], id: &str) -> Result<Vec<String>> {
    let (kind, path, reference): (&Kind, String, &str) = match list {
        ["cluster", "sdn", "zones"] => {
            (&super::sdn::VNET, super::sdn::VNET.list.to_owned(), "zone")
        }
        ["cluster", "sdn", "vnets"] => (&super::sdn::SUBNET, super::sdn::subnets_path(id), ""),
        ["cluster", "ha", "groups"] => (
            &super::ha::RESOURCE,
            super::ha::RESOURCE.list.to_owned(),
            "group",
        ),
        _ => return Ok(Vec::new()),
    };
    let listed = match pve.shared_now(&path, &[]).await {
        // The vnet has gone since it was listed, as when an unanswered removal lands.
        Err(error) if error.pve_said("does not exist") => return Ok(Vec::new()),
        listed => listed?,
    };
    let mut found = Vec::new();
    for row in rows(&path, &listed)? {
        let key = field(row, kind.key);
        if (reference.is_empty() || field(row, reference) == id) && !super::ha::has_left(pve, &key)
        {
            found.push(format!("{} {key}", kind.noun));
        }
    }
    found.sort();
    Ok(found)
}

/// Refuses the removal if the object is in use, and otherwise adds all that goes with it to the plan.
pub(super) async fn prepare(pve: &Pve<'_>, observed: &mut Observed) -> Result<()> {
    let (object, current) = (
        &observed.object,
        observed.current.clone().unwrap_or_default(),
    );
    let (path, id) = (object.list.clone(), object.id.clone());
    let list: Vec<&str> = path.split('/').skip(1).collect();
    let dependents = dependents(pve, &list, &id).await?;
    if !dependents.is_empty() {
        return Err(Error::setup(format!(
            "{} is in use: {}",
            object.name,
            listing(&dependents)
        ))
        .help("change or remove those first"));
    }
    if !object.force {
        usage(pve, &list, &id, &current)
            .await?
            .refuse_removal(&object.name)?;
    }
    cascade::add(pve, &list, &id, &current, observed).await
}

/// The line of a plan for something that goes with a removed object.
pub(super) fn loss(what: impl Into<String>) -> Diff {
    Diff::value(what, Some("present".into()), None).impact(pvbook_converge::Impact::Destroys)
}
