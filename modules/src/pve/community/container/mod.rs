//! `proxmox`, the collection's module for containers.

mod replace;
mod settings;

use pvbook_converge::{Error, Guest, GuestKind, Json, Map, Module, Observer, Plan, Result, Spec};
use pvbook_pve::Vmid;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::adapter::joined;
use super::guest::{Removal, Who, one_of, replacing, unchanged, without_effect};
use super::{Adapter, Api, COLLECTIONS, Defaults, SHUTDOWN_SECONDS};
use crate::arguments::refuse_if;
use crate::pve::guest::clone::Recipe;
use crate::pve::guest::common::{Description, Marker, claim};
use crate::pve::guest::container::login::Login;
use crate::pve::guest::creation;
use crate::pve::guest::power::is_owed_a_start;
use crate::pve::guest::settings::{Settings, origin, public_keys};
use settings::Given;

/// Noted once the container that `force` replaces is gone.
const CLEARED: &str = "cleared";

pub(super) static SPEC: Spec = Spec::pve::<Container>("proxmox")
    .collections(COLLECTIONS)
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
    settings: Given,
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

/// The key under which a task remembers that it has found a restart half done.
const INTERRUPTED: &str = "restart under way";

impl Container {
    fn who(&self) -> Who<'_> {
        Who {
            kind: GuestKind::Container,
            vmid: self.vmid,
            name: self.hostname.as_deref(),
        }
    }

    fn storage(&self) -> &str {
        self.storage.as_deref().unwrap_or("local")
    }

    async fn present(&self, adapter: &Adapter<'_>) -> Result<Plan> {
        let renames = self.update == Some(true) && self.vmid.is_some();
        let who = Who {
            name: self.who().name.filter(|_| !renames),
            ..self.who()
        };
        let found = adapter.optional(who).await?;
        // PVE drops `lock: create` before it has set up the system inside, and fills in these two at the very end.
        let unfinished = |guest: &&Guest| guest.get("memory").and(guest.get("swap")).is_none();
        if let Some(guest) = found
            .as_ref()
            .filter(|guest| unfinished(guest) || adapter.observer.anything_uncertain())
            && let Some(wait) = adapter.pve.wait_for_running_task(guest).await?
        {
            return Ok(wait.into());
        }
        if let Some(guest) = &found
            && let Some(plan) = claim::settle(&adapter.search(who).await?, guest).await?
        {
            return Ok(plan);
        }
        let name = self.hostname.as_deref().unwrap_or_default();
        let existed = adapter.observer.pin("existed", || {
            Ok(json!(found.as_ref().map(|guest| guest.vmid)))
        })?;
        let replaces = self.force && self.ostemplate.is_some();
        let plan = match (found, self.clone) {
            (found, Some(source)) => self.cloned(adapter, found, source).await?,
            (None, None) => {
                adapter.observer.pin(CLEARED, || Ok(true.into()))?;
                let vmid = if existed.is_null() {
                    json!(self.vmid)
                } else {
                    existed.clone()
                };
                self.created(adapter, vmid, name).await?
            }
            (Some(guest), None) if replaces && adapter.observer.pinned(CLEARED).is_none() => {
                adapter.owned(who, &guest, "replace it").await?;
                self.cleared(adapter, &guest).await?
            }
            (Some(guest), None) if replaces => unchanged(&guest),
            (Some(guest), None) => {
                let plan = match self.update {
                    Some(false) => self.left_alone(&guest)?,
                    _ => self.updated(adapter, &guest, name).await?,
                };
                let differences = self.creation_differences(adapter, who, &guest).await?;
                plan.map_report(|report| report.warn_all(differences))
            }
        };
        let changed = if existed.is_null() || replaces {
            "has been created"
        } else {
            "has been updated"
        };
        Ok(adapter.with_msg(
            plan,
            format!("VM {name} {changed}."),
            format!("VM {name} already exists."),
        ))
    }

    /// No change, and a warning of the settings that the container does not have.
    fn left_alone(&self, guest: &Guest) -> Result<Plan> {
        let given = self.settings.translated(Some(guest), self.storage())?;
        let settings = Settings::parse_for(GuestKind::Container, given)?;
        Ok(without_effect(
            unchanged(guest),
            settings.unmet(guest),
            "to an existing container by this task, and different there",
        ))
    }

    /// How the container differs from the arguments that count only when it is made.
    async fn creation_differences(
        &self,
        adapter: &Adapter<'_>,
        who: Who<'_>,
        guest: &Guest,
    ) -> Result<Vec<String>> {
        let mut warnings = creation::differences(
            &adapter.search(who).await?,
            guest,
            self.node.as_deref(),
            self.pool.as_deref(),
        )
        .await?;
        if let Some(archive) = &self.ostemplate {
            warnings.extend(origin::other_archive(guest, archive)?);
        }
        if self
            .unprivileged
            .is_some_and(|wanted| wanted != (guest.get("unprivileged") == Some("1")))
        {
            warnings.push(format!(
                "{guest} was made with another `unprivileged`, which PVE cannot change"
            ));
        }
        if let Some(ostype) = self
            .ostype
            .as_deref()
            .filter(|ostype| *ostype != "auto" && guest.get("ostype") != Some(ostype))
        {
            warnings.push(format!(
                "{guest} does not have the `ostype` {ostype}; `ct_config` sets it"
            ));
        }
        let keys = self
            .pubkey
            .as_deref()
            .map(|keys| public_keys("pubkey", keys))
            .transpose()?;
        let login = Login {
            keys,
            password: self.password.as_deref(),
        };
        if login.differs_from_record(guest)? {
            warnings.push(format!("{guest} was made with another `password` or `pubkey`, and its old login still works; `ct_create` sets a new one"));
        }
        Ok(warnings)
    }

    /// The collection writes whole values, but only if some part that the task names is missing.
    async fn updated(&self, adapter: &Adapter<'_>, guest: &Guest, name: &str) -> Result<Plan> {
        let mut settings = self.settings.translated(Some(guest), self.storage())?;
        settings.insert("delete".into(), json!(self.delete));
        let former = Some(guest.name()).filter(|former| *former != name);
        let own = json!({ "vmid": guest.vmid, "name": name, "rename_from": former, "allow_template": true });
        let plan_of = async |settings| {
            let settings = self.settings.addressed(settings, Some(guest))?;
            adapter
                .plan_of("ct_config", joined(settings, own.clone()).into())
                .await
        };
        match plan_of(settings.clone()).await? {
            Plan::Change(_) => plan_of(replacing(guest, settings)?).await,
            plan => Ok(plan),
        }
    }

    async fn created(&self, adapter: &Adapter<'_>, vmid: Json, name: &str) -> Result<Plan> {
        if self.ostemplate.is_none() {
            return Err(Error::failed(format!("container `{name}` does not exist"))
                .help("to make it, give `ostemplate` or `clone`"));
        }
        let own = json!({
            "vmid": vmid,
            "name": name,
            "node": self.node,
            "ostemplate": self.ostemplate,
            "storage": Some(self.storage()).filter(|_| !self.settings.has_root()),
            "pool": self.pool.clone().map(Json::from).or(adapter.observer.pinned(replace::POOL)),
            "password": self.password,
            "ssh_public_keys": self.pubkey,
            "unprivileged": self.unprivileged.unwrap_or(true),
            "ostype": self.ostype.as_ref().filter(|ostype| *ostype != "auto"),
        });
        let old = (self.proxmox_default_behavior == Defaults::Compatibility)
            .then(|| settings::old_defaults(self.storage()));
        let given = self
            .settings
            .addressed(self.settings.translated(None, self.storage())?, None)?;
        let settings = joined(joined(Map::new(), old.into()), given.into());
        adapter
            .plan_of("ct_create", joined(settings, own).into())
            .await
    }

    async fn cloned(
        &self,
        adapter: &Adapter<'_>,
        found: Option<Guest>,
        source: Vmid,
    ) -> Result<Plan> {
        let (vmid, full) = match &found {
            Some(guest) if Description::of(guest)?.field(Marker::PLACE).is_none() => {
                let full = match self.clone_type {
                    CloneType::Opportunistic => None,
                    CloneType::Full => Some(true),
                    CloneType::Linked => Some(false),
                };
                let recipe = Recipe {
                    template: &source.to_string(),
                    snapshot: None,
                    full,
                    storage: self.storage.as_deref(),
                    format: None,
                    node: self.node.as_deref(),
                    pool: self.pool.as_deref(),
                };
                let differences = recipe.differences(&adapter.pve, guest).await?;
                return Ok(self
                    .left_alone(guest)?
                    .map_report(|report| report.warn_all(differences)));
            }
            Some(guest) => (Some(guest.vmid), self.storage.is_some()),
            None => {
                let linkable = adapter
                    .pve
                    .source(source)
                    .await?
                    .is_some_and(|source| source.is_template());
                let copies = self.clone_type == CloneType::Opportunistic && !linkable;
                (self.vmid, copies || self.clone_type == CloneType::Full)
            }
        };
        let mut settings = self.settings.translated(found.as_ref(), self.storage())?;
        let root = settings.shift_remove("rootfs").map(|_| "disk");
        let settings = match &found {
            Some(guest) => replacing(guest, settings)?,
            None => settings,
        };
        let own = json!({
            "template": source.to_string(),
            "vmid": vmid,
            "name": self.hostname,
            "node": self.node,
            "full": full,
            "storage": full.then(|| self.storage()),
            "pool": self.pool,
        });
        let plan = adapter.clone_once("ct_clone", settings, own).await?;
        let idle = [
            self.password.as_ref().map(|_| "password"),
            self.pubkey.as_ref().map(|_| "pubkey"),
            self.storage.as_ref().filter(|_| !full).map(|_| "storage"),
            root,
            self.settings.ip_address.as_ref().map(|_| "ip_address"),
        ];
        Ok(without_effect(
            plan,
            idle.into_iter().flatten(),
            "to this clone",
        ))
    }

    async fn in_state(&self, adapter: &Adapter<'_>) -> Result<Plan> {
        let guest = adapter.existing(self.who()).await?;
        let mut running = adapter.was_running(&guest).await?;
        if self.state == State::Restarted && is_owed_a_start(&guest)? {
            adapter.observer.pin(INTERRUPTED, || Ok(true.into()))?;
        }
        running |= adapter.observer.pinned(INTERRUPTED).is_some();
        let timeout = self.timeout.unwrap_or(SHUTDOWN_SECONDS);
        let power = async |args| adapter.ask_about(&guest, "ct_power", args).await;
        let (start, stop) = (
            json!({ "state": "started" }),
            json!({ "state": "stopped", "force": self.force, "timeout": timeout }),
        );
        let (plan, changed, same) = match self.state {
            State::Template => {
                let plan = adapter
                    .templated(&guest, self.force.then_some(timeout))
                    .await?;
                (plan, "converted to template", "is already a template")
            }
            State::Stopped | State::Restarted if !running => {
                (unchanged(&guest), "", "is not running")
            }
            State::Stopped => (power(stop).await?, "stopped", "is already stopped"),
            State::Restarted if !self.force => (
                power(json!({ "state": "rebooted", "timeout": self.timeout })).await?,
                "is restarted",
                "",
            ),
            State::Restarted
                if adapter.observer.pinned("stopped").is_none()
                    && adapter.pve.power(&guest).await?.running =>
            {
                (power(stop).await?, "is restarted", "")
            }
            _ => {
                adapter.observer.pin("stopped", || Ok(true.into()))?;
                (power(start).await?, "started", "is already running")
            }
        };
        let vm = format!("VM {} ({})", guest.name(), guest.vmid);
        Ok(adapter.with_msg(plan, format!("{vm} {changed}."), format!("{vm} {same}.")))
    }
}

impl Module for Container {
    type Observed = Plan;

    fn check(&self) -> Result<()> {
        let present = self.state == State::Present;
        let rules = [
            (
                present && (self.node.is_none() || self.hostname.is_none()),
                "`state: present` needs `node` and `hostname`",
            ),
            (
                self.clone.is_some() && self.ostemplate.is_some(),
                "give `clone` or `ostemplate`, not both",
            ),
            (
                self.clone.is_some() && self.update == Some(true),
                "give `clone` or `update`, not both",
            ),
            (
                self.force && self.update == Some(true),
                "give `force` or `update`, not both",
            ),
        ];
        let problems = refuse_if(rules).err().into_iter();
        let others = [
            one_of(self.vmid, self.hostname.as_deref(), "hostname").err(),
            self.settings.translated(None, self.storage()).err(),
            self.settings.address().err(),
        ];
        Error::all(problems.chain(others.into_iter().flatten()))
    }

    async fn observe(&self, observer: &Observer) -> Result<Plan> {
        let adapter = Adapter::with_timeout(&self.api, observer, self.timeout)?;
        let plan = match self.state {
            State::Present => self.present(&adapter).await?,
            State::Absent => {
                adapter
                    .remove(self.who(), self.force, &self.removal)
                    .await?
            }
            _ => self.in_state(&adapter).await?,
        };
        let (present, clones) = (self.state == State::Present, self.clone.is_some());
        let idle = crate::pve::community::guest::idle([
            ("ostemplate", self.ostemplate.is_some(), present),
            ("clone", clones, present),
            (
                "clone_type",
                self.clone_type != CloneType::Opportunistic,
                present && clones,
            ),
            ("storage", self.storage.is_some(), present),
            ("pool", self.pool.is_some(), present),
            ("password", self.password.is_some(), present),
            ("pubkey", self.pubkey.is_some(), present),
            (
                "unprivileged",
                self.unprivileged.is_some(),
                present && !clones,
            ),
            ("ostype", self.ostype.is_some(), present && !clones),
            ("update", self.update.is_some(), present),
            ("delete", !self.delete.is_empty(), present && !clones),
            ("force", self.force, self.state != State::Started),
        ]);
        let replaces = present && self.force && self.ostemplate.is_some();
        let for_removal = self.removal.idle(self.state == State::Absent);
        let idle = idle
            .chain(for_removal.filter(|name| !(replaces && *name == "destroy_unreferenced_disks")));
        let settings = self.settings.names().into_iter().filter(|_| !present);
        let names: Vec<String> = idle.map(str::to_owned).chain(settings).collect();
        Ok(without_effect(
            plan,
            names.iter().map(String::as_str),
            "by this kind of task",
        ))
    }

    fn plan(&self, plan: Plan) -> Result<Plan> {
        Ok(plan)
    }
}
