//! Whose an IP set or an alias is: the cluster's or a guest's.

use pvbook_converge::{Error, Guest, KnownArgs, Observer, Result, Scope};
use pvbook_pve::Vmid;
use schemars::JsonSchema;
use serde::Deserialize;

use super::any_guest;
use crate::arguments::{Presence, refuse_arguments};
use crate::pve::guest::common::GuestSelector;

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Level {
    #[default]
    Cluster,
    Guest,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Owner {
    /// Whose it is. `guest` is the host's guest.
    #[serde(default)]
    scope: Level,
    /// The guest's id. Defaults to the host's `pve_vmid`.
    vmid: Option<Vmid>,
    /// The guest's name. Defaults to the inventory name.
    guest: Option<String>,
}

/// One of the owner's lists.
pub(super) struct Place {
    pub list: String,
    /// What a write to it takes.
    pub privilege: (String, &'static str),
    pub guest: Option<Guest>,
}

/// `of_cluster` is what the task may change if the owner is the cluster.
pub(super) fn may_change(mut of_cluster: Vec<Scope>, args: &KnownArgs) -> Vec<Scope> {
    let of_guest = Scope::firewall(args.text("vmid").and_then(|id| id.parse().ok()));
    match args.text("scope").as_deref() {
        Some("guest") => return vec![of_guest],
        None if args.given("scope").is_some() => of_cluster.push(of_guest),
        _ => {}
    }
    of_cluster
}

impl Owner {
    pub fn check(&self) -> Result<()> {
        refuse_arguments([(
            self.scope == Level::Cluster && (self.vmid.is_some() || self.guest.is_some()),
            if self.vmid.is_some() { "vmid" } else { "guest" },
            "`vmid` and `guest` need `scope: guest`",
        )])
    }

    /// `None` if the task removes something from a guest that does not exist. PVE would take a write for any id, but
    /// the aliases of an id without a guest may be a run's lease.
    pub async fn find(
        &self,
        observer: &Observer,
        list: &str,
        state: Presence,
    ) -> Result<Option<Place>> {
        if self.scope == Level::Cluster {
            return Ok(Some(Place {
                list: format!("/cluster/firewall/{list}"),
                privilege: ("/".to_owned(), "Sys.Modify"),
                guest: None,
            }));
        }
        let selector = GuestSelector {
            vmid: self.vmid,
            name: self.guest.clone(),
            node: None,
        };
        // Here `name` is the set's or the alias's, and the guest's is `guest`.
        let at_guest = |error: Error| error.renaming_argument("name", "guest");
        match any_guest(&selector, observer).await.map_err(at_guest)? {
            (_, Some(guest)) => Ok(Some(Place {
                list: guest.path(&format!("/firewall/{list}")),
                privilege: (guest.acl(), "VM.Config.Network"),
                guest: Some(guest),
            })),
            _ if state == Presence::Absent => Ok(None),
            (search, None) => Err(at_guest(search.absent())),
        }
    }
}
