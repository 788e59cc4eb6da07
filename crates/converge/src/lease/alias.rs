//! Where a lease is kept: a firewall alias of a VMID that has no guest.
//!
//! PVE edits a guest's aliases under a lock of the whole cluster, on whichever node takes the request, and does not
//! look for the guest. It refuses a second alias of one name, and an update or a removal whose `digest` is out of date
//! (pve-firewall, API2/Firewall/Aliases.pm). It deletes the file with the last alias (`save_vmfw_conf` in Firewall.pm).

use std::fmt;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use pvbook_pve::{Client, Request, text};

use super::Leased;
use crate::{Error, Json, Result};

/// Far above the ids that people use, and below those of a rebuild's spare VMs.
const VMIDS: Range<u64> = 800_000_000..890_000_000;
pub const PRIVILEGES: [&str; 2] = ["VM.Audit", "VM.Config.Network"];
/// A run that has not renewed its lease for this long is taken for dead.
pub const LONGEST_LIFETIME: Duration = Duration::from_secs(30);

/// An alias must stand for an address. This one is reserved for documentation, and no rule refers to it.
const ADDRESS: &str = "192.0.2.1";
/// PVE waits up to 10 s for its lock. A request that hangs for longer must not use up the lease's whole lifetime.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(15);
/// PVE's words when another request has changed the aliases first.
const RACED: [&str; 3] = [
    "already exists",
    "no such alias",
    "detected modified configuration",
];

/// What the alias's comment says. It holds no time of day, so no two clocks are ever compared.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record {
    /// Random, and new each time that a run sets out to take the lease.
    pub id: String,
    /// Counts that run's writes, so that each of them changes the comment and the digest.
    pub serial: u64,
    /// How long the comment must stay the same before another run may take over.
    pub lifetime: Duration,
    /// The holder is itself waiting for another lease.
    pub is_waiting: bool,
    /// Who holds it, for people to read.
    pub holder: String,
}

impl Record {
    /// What is missing or cannot be read gets a default, so that even a comment written by hand expires.
    fn parse(comment: &str) -> Self {
        let (fields, holder) = comment.split_once(" by ").unwrap_or((comment, "someone"));
        let field = |key: &str| {
            let mut words = fields.split(' ');
            words.find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
        };
        let number = |key: &str| field(key)?.parse::<u64>().ok();
        let lifetime = number("seconds").map_or(LONGEST_LIFETIME, Duration::from_secs);
        Self {
            id: field("id").unwrap_or_default().to_owned(),
            serial: number("serial").unwrap_or_default(),
            lifetime: lifetime.min(LONGEST_LIFETIME),
            is_waiting: number("waiting") == Some(1),
            holder: holder.to_owned(),
        }
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "pvbook lease v1 id={} serial={} seconds={} waiting={} by {}",
            self.id,
            self.serial,
            self.lifetime.as_secs(),
            u8::from(self.is_waiting),
            self.holder
        )
    }
}

/// The alias as it was read.
pub struct Stored {
    pub record: Record,
    /// It changes with each renewal, even one whose comment this release cannot read.
    pub digest: String,
}

/// The outcome of a write that PVE answered.
#[derive(PartialEq, Eq)]
pub enum Written {
    Done,
    /// Another request came first, and nothing was changed.
    Raced,
}

pub struct Alias {
    client: Rc<Client>,
    list_path: String,
    name: String,
}

fn name_of(leased: &Leased) -> &str {
    match leased {
        Leased::Fleet(name) => name.as_str(),
        // No fleet's name has a space.
        Leased::AddressRanges => "address ranges",
    }
}

/// Every release must get the same hash, or their runs would not see each other's leases.
fn hash_of(leased: &Leased) -> u64 {
    let hash = pvbook_cluster::sha256(name_of(leased).as_bytes());
    u64::from_str_radix(&format!("{hash:.12}"), 16).unwrap_or_default()
}

/// Each lease has an id of its own, because PVE's lock, the digest and a grant each cover all aliases of an id.
fn vmid_of(leased: &Leased) -> u64 {
    VMIDS.start + hash_of(leased) % (VMIDS.end - VMIDS.start)
}

pub fn acl_path(leased: &Leased) -> String {
    format!("/vms/{}", vmid_of(leased))
}

/// How to let a login take the lease.
pub fn grant_help(leased: &Leased, identity: &str) -> String {
    let path = acl_path(leased);
    let mut commands = vec![format!(
        "pveum role add pvbook-lease --privs {}",
        PRIVILEGES.join(",")
    )];
    let grant =
        |kind, name| format!("pveum acl modify {path} --{kind} '{name}' --roles pvbook-lease");
    match identity.split_once('!') {
        Some((user, _)) => commands.extend([grant("users", user), grant("tokens", identity)]),
        None => commands.push(grant("users", identity)),
    }
    format!(
        "no guest needs to have that id; on a node, run: {}",
        commands.join("; ")
    )
}

impl Alias {
    pub fn of(leased: &Leased, client: Rc<Client>) -> Self {
        // An alias's name has at most 64 characters and no dot, and PVE ignores its case. The hash keeps fleets apart.
        let readable = name_of(leased).replace(['.', ' '], "-").to_lowercase();
        Self {
            client,
            // No node is named, so that a lease outlives any one of them. The client also limits its requests by the
            // node in their path, so a renewal never queues behind a run's work.
            list_path: format!("/nodes/localhost/qemu/{}/firewall/aliases", vmid_of(leased)),
            name: format!("pvbook-{readable:.40}-{:012x}", hash_of(leased)),
        }
    }

    pub async fn read(&self) -> Result<Option<Stored>> {
        let reply = self.send(Request::get(&self.list_path)).await?;
        let odd = || Error::odd_reply("PVE's list of aliases cannot be read", &reply);
        let rows = reply.as_array().ok_or_else(odd)?;
        let Some(row) = rows.iter().find(|row| row["name"] == self.name.as_str()) else {
            return Ok(None);
        };
        Ok(Some(Stored {
            record: Record::parse(&text(&row["comment"]).unwrap_or_default()),
            digest: text(&row["digest"]).ok_or_else(odd)?,
        }))
    }

    /// Creates the alias, or replaces it if the aliases are still as they were when `stored` was read.
    pub async fn write(&self, record: &Record, stored: Option<&Stored>) -> Result<Written> {
        let request = match stored {
            None => Request::post(&self.list_path).param("name", &self.name),
            Some(stored) => Request::put(self.path()).param("digest", &stored.digest),
        };
        self.change(request.param("cidr", ADDRESS).param("comment", record))
            .await
    }

    pub async fn remove(&self, stored: &Stored) -> Result<Written> {
        self.change(Request::delete(self.path()).param("digest", &stored.digest))
            .await
    }

    fn path(&self) -> String {
        format!("{}/{}", self.list_path, self.name)
    }

    async fn change(&self, request: Request) -> Result<Written> {
        let is_race = |cause: &pvbook_pve::Error| RACED.iter().any(|words| cause.mentions(words));
        match self.send(request).await {
            Ok(_) => Ok(Written::Done),
            Err(error) if error.pve().is_some_and(is_race) => Ok(Written::Raced),
            Err(error) => Err(error),
        }
    }

    async fn send(&self, request: Request) -> Result<Json> {
        match tokio::time::timeout(ANSWER_TIMEOUT, self.client.send(&request)).await {
            Ok(reply) => Ok(reply?),
            Err(_) => Err(Error::failed(format!(
                "{request}: no answer in {ANSWER_TIMEOUT:?}"
            ))),
        }
    }
}
