//! `proxmox`, the collection's module for containers.

mod clone;
mod present;
mod replace;
mod settings;
mod states;

use pvbook_converge::{Error, GuestKind, Module, Observer, Plan, Result, Spec};
use pvbook_pve::Vmid;
use schemars::JsonSchema;
use serde::Deserialize;

use super::guest::config::blame_storage;
use super::guest::removal::Removal;
use super::guest::{GuestRef, blame_given_name, check_names_a_guest, guest_scopes};
use super::unused::{unused_arguments, warn_not_applied};
use super::{Adapter, Api, COLLECTIONS, Defaults};
use crate::arguments::refuse_arguments;
use settings::CtArguments;

pub(super) static SPEC: Spec = Spec::pve::<Container>("proxmox")
    .collections(COLLECTIONS)
    .may_change(|args| guest_scopes(args, "vmid", "hostname"))
    .returns(&[crate::pve::guest::VMID, super::MSG])
    .example(
        r#"
- community.proxmox.proxmox:
    vmid: 200
    node: pve1
    hostname: proxy
    ostemplate: local:vztmpl/debian-12-standard_12.7-1_amd64.tar.zst
    disk: local-lvm:8
    netif: { net0: "name=eth0,bridge=vmbr0,ip=dhcp" }
"#,
    );

/// community.proxmox's module for containers: creates, clones, updates, powers and removes one.
#[derive(Deserialize, JsonSchema)]
struct Container {
    #[serde(flatten)]
    api: Api,
    /// The container's id; for a new one, by default the lowest free one.
    vmid: Option<Vmid>,
    /// Its name. Only with `vmid` and an explicit `update: true` does it rename a container.
    hostname: Option<String>,
    /// Where a new container is made. An existing one is found wherever it is.
    node: Option<String>,
    /// What to make of the container.
    #[serde(default)]
    state: State,
    /// The system image of a new container.
    ostemplate: Option<String>,
    /// The id of a container to clone.
    clone: Option<Vmid>,
    /// `opportunistic` links to a template and copies anything else.
    #[serde(default)]
    clone_type: CloneType,
    /// The storage of a full clone, and of a new volume that names none; `local` by default.
    storage: Option<String>,
    /// A pool for a new container to join.
    pool: Option<String>,
    /// Root's password in a new container.
    #[schemars(extend("writeOnly" = true))]
    password: Option<String>,
    /// Root's public keys in a new container.
    pubkey: Option<String>,
    /// Whether a new container is unprivileged; true by default.
    unprivileged: Option<bool>,
    /// A new container's system, or `auto`.
    ostype: Option<String>,
    /// Apply the settings to an existing container; true by default.
    update: Option<bool>,
    /// Settings to remove from an existing container.
    #[serde(default)]
    delete: Vec<String>,
    /// With `ostemplate`, destroy an existing container and make it anew. Otherwise, cut its power if need be.
    #[serde(default)]
    force: bool,
    /// `compatibility` gives a container from `ostemplate` the defaults of community.general before 4.0.
    #[serde(default)]
    proxmox_default_behavior: Defaults,
    #[serde(flatten)]
    removal: Removal,
    /// Seconds for it to shut down, 30 by default; and the least that the task waits for PVE.
    timeout: Option<u32>,
    #[serde(flatten)]
    settings: CtArguments,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum State {
    #[default]
    Present,
    Absent,
    Started,
    Stopped,
    Restarted,
    Template,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum CloneType {
    #[default]
    Opportunistic,
    Full,
    Linked,
}

impl Container {
    fn guest(&self) -> GuestRef<'_> {
        GuestRef {
            kind: GuestKind::Container,
            vmid: self.vmid,
            name: self.hostname.as_deref(),
        }
    }

    fn storage(&self) -> &str {
        self.storage.as_deref().unwrap_or("local")
    }

    fn ostype(&self) -> Option<&str> {
        self.ostype.as_deref().filter(|ostype| *ostype != "auto")
    }

    /// Whether a container that exists is destroyed and made anew.
    fn replaces(&self) -> bool {
        self.state == State::Present && self.force && self.ostemplate.is_some()
    }

    /// Has an error about a native argument blame the collection's.
    fn blame(&self, error: Error) -> Error {
        let error = blame_given_name(error, self.vmid, "hostname");
        self.settings
            .blame(blame_storage(error, self.storage.as_deref()))
    }

    /// What the task gives and the job that it does has no use for.
    fn unused_arguments(&self) -> Vec<&str> {
        let present = self.state == State::Present;
        let clones = present && self.clone.is_some();
        let no_clone = present && self.clone.is_none();
        let removes = self.state == State::Absent;
        let has_clone_type = self.clone_type != CloneType::Opportunistic;
        let mut unused = unused_arguments([
            ("ostemplate", self.ostemplate.is_some(), present),
            ("clone", self.clone.is_some(), present),
            ("clone_type", has_clone_type, clones),
            ("storage", self.storage.is_some(), present),
            ("pool", self.pool.is_some(), present),
            ("password", self.password.is_some(), present),
            ("pubkey", self.pubkey.is_some(), present),
            ("unprivileged", self.unprivileged.is_some(), no_clone),
            ("ostype", self.ostype.is_some(), no_clone),
            ("update", self.update.is_some(), present),
            ("delete", !self.delete.is_empty(), no_clone),
            ("force", self.force, self.state != State::Started),
            ("purge", self.removal.purge, removes),
            (
                "destroy_unreferenced_disks",
                self.removal.destroy_unreferenced_disks,
                removes || self.replaces(),
            ),
        ]);
        if !present {
            unused.extend(self.settings.names());
        }
        unused
    }
}

impl Module for Container {
    type Observed = Plan;

    fn check(&self) -> Result<()> {
        let combinations = refuse_arguments([
            (
                self.state == State::Present && (self.node.is_none() || self.hostname.is_none()),
                "state",
                "`state: present` needs `node` and `hostname`",
            ),
            (
                self.clone.is_some() && self.ostemplate.is_some(),
                "clone",
                "give `clone` or `ostemplate`, not both",
            ),
            (
                self.clone.is_some() && self.update == Some(true),
                "clone",
                "give `clone` or `update`, not both",
            ),
            (
                self.force && self.update == Some(true),
                "force",
                "give `force` or `update`, not both",
            ),
        ]);
        let checks = [
            combinations,
            check_names_a_guest(self.vmid, self.hostname.as_deref(), "hostname"),
            self.settings.translate(None, self.storage()).map(drop),
            self.settings.address().map(drop),
        ];
        Error::all(checks.into_iter().filter_map(Result::err))
    }

    async fn observe(&self, observer: &Observer) -> Result<Plan> {
        let adapter = Adapter::with_timeout(&self.api, observer, self.timeout)?;
        let plan = match self.state {
            State::Present => self.present(&adapter).await,
            State::Absent => {
                adapter
                    .remove(self.guest(), self.force, &self.removal)
                    .await
            }
            _ => self.reach_state(&adapter).await,
        };
        let plan = plan.map_err(|error| self.blame(error))?;
        let unused = self.unused_arguments();
        Ok(warn_not_applied(plan, unused, "by this kind of task"))
    }

    fn plan(&self, plan: Plan) -> Result<Plan> {
        Ok(plan)
    }
}
