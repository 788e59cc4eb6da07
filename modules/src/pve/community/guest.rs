//! What the adapters for guests share: finding one as the collection names it, and changing a VM's config.

use pvbook_converge::{Error, Found, Guest, GuestKind, Json, Map, Plan, Report, Result, Step};
use pvbook_pve::props::{Props, is_property_string};
use pvbook_pve::{Request, Vmid};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::Adapter;
use super::adapter::joined;
use crate::pve::guest::common::{Description, GuestSelector, Search};
use crate::pve::guest::convert::check_no_snapshots;
use crate::pve::guest::settings::{Context, Settings, Update};

/// The parts that say which device it is. They stay when a task gives a whole value without them.
const IDENTITY: &[&str] = &[
    "file", "volume", "size", "format", "media", "model", "macaddr", "hwaddr", "uuid",
];

/// How a task names its guest.
#[derive(Clone, Copy)]
pub(super) struct Who<'a> {
    pub kind: GuestKind,
    pub vmid: Option<Vmid>,
    pub name: Option<&'a str>,
}

impl Who<'_> {
    pub fn of(guest: &Guest) -> Self {
        Self {
            kind: guest.kind,
            vmid: Some(guest.vmid),
            name: None,
        }
    }
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Removal {
    /// With `absent`: also take it out of HA, backup and replication jobs.
    #[serde(default)]
    purge: bool,
    /// With `absent`: also destroy the volumes that bear its id and that its config does not name, and its
    /// detached disks. Without it, a guest that has detached disks is refused.
    #[serde(default)]
    pub destroy_unreferenced_disks: bool,
}

impl Removal {
    /// The arguments that are given in vain.
    pub fn idle(&self, removes: bool) -> impl Iterator<Item = &str> {
        idle([
            ("purge", self.purge, removes),
            (
                "destroy_unreferenced_disks",
                self.destroy_unreferenced_disks,
                removes,
            ),
        ])
    }
}

impl<'a> Adapter<'a> {
    pub(super) async fn search(&self, who: Who<'_>) -> Result<Search<'a>> {
        let naming = GuestSelector {
            vmid: who.vmid,
            name: who.name.map(str::to_owned),
            node: None,
        };
        let mut search = naming.search(self.observer, who.kind).await?;
        search.allow_template = true;
        Ok(search)
    }

    /// The guest, or `None` if it provably does not exist. A name also finds a template, if no other guest has it.
    pub(super) async fn optional(&self, who: Who<'_>) -> Result<Option<Guest>> {
        self.search(who).await?.optional().await
    }

    pub(super) async fn existing(&self, who: Who<'_>) -> Result<Guest> {
        match self.optional(who).await? {
            Some(guest) => Ok(guest),
            None => Err(self.search(who).await?.absent()),
        }
    }

    /// Refuses a guest that pvbook did not make, unless the task gives its id.
    pub(super) async fn owned(&self, who: Who<'_>, guest: &Guest, in_order_to: &str) -> Result<()> {
        let refusal = self.search(who).await?.owned(guest, in_order_to);
        refusal.map_err(|error| match who.vmid {
            None => error.help(format!(
                "if it is the right one, give `vmid: {}`",
                guest.vmid
            )),
            Some(_) => error,
        })
    }

    /// Whether the id or the name is a container's rather than a VM's.
    pub(super) async fn kind_of(
        &self,
        vmid: Option<Vmid>,
        name: Option<&str>,
    ) -> Result<GuestKind> {
        let named = async |kind| self.pve.all_named(kind, name.unwrap_or_default()).await;
        match vmid {
            Some(vmid) => Ok(match self.pve.guest(vmid).await? {
                Found::Guest(guest) => guest.kind,
                _ => GuestKind::Vm,
            }),
            None if named(GuestKind::Container).await?.is_empty() => Ok(GuestKind::Vm),
            None if named(GuestKind::Vm).await?.is_empty() => Ok(GuestKind::Container),
            None => Err(Error::failed(format!(
                "a VM and a container are named `{}`",
                name.unwrap_or_default()
            ))
            .help("say which one is meant with `vmid`")),
        }
    }

    /// What our module `name` would do next to a guest that has been found.
    pub(super) async fn ask_about(
        &self,
        guest: &Guest,
        name: &str,
        mut args: Json,
    ) -> Result<Plan> {
        if let Json::Object(args) = &mut args {
            args.insert("vmid".into(), guest.vmid.get().into());
            args.insert("name".into(), guest.name().into());
        }
        self.plan_of(name, args).await
    }

    /// `vm_config`, for a VM that has been found.
    pub(super) async fn configure(&self, guest: Guest, settings: Map) -> Result<Plan> {
        self.update(guest, settings, None)
            .await?
            .plan(|report| report)
    }

    /// The write that [`Adapter::configure`] plans. `name` renames the VM.
    pub(super) async fn update(
        &self,
        guest: Guest,
        settings: Map,
        name: Option<&str>,
    ) -> Result<Update> {
        let settings = Settings::parse(settings)?;
        let name = name.filter(|name| *name != guest.name()).map(str::to_owned);
        let context =
            Context::observe(self.observer, &self.pve, guest, &settings, name.is_some()).await?;
        let mut update = Update::new(context, &settings);
        update.name = name;
        Ok(update)
    }

    /// Whether the guest was running when the task began, which is the `status` that the collection returns.
    pub(super) async fn was_running(&self, guest: &Guest) -> Result<bool> {
        let running = match self.observer.pinned("was running") {
            Some(pinned) => pinned,
            None => self.pve.power(guest).await?.running.into(),
        };
        Ok(self.observer.pin("was running", || Ok(running))? == true)
    }

    /// Our module `clone`, whose `settings` are applied only until the clone is finished. Its marker says when.
    pub(super) async fn clone_once(&self, clone: &str, settings: Map, own: Json) -> Result<Plan> {
        if !settings.is_empty() {
            crate::pve::guest::clone::mark_until_finished(self.observer)?;
        }
        self.plan_of(clone, joined(settings, own).into()).await
    }

    /// Makes the guest a template. With `force`, a running one first gets that many seconds to shut down.
    pub(super) async fn templated(&self, guest: &Guest, force: Option<u32>) -> Result<Plan> {
        let is_vm = guest.kind == GuestKind::Vm;
        if !guest.is_template() && self.pve.power(guest).await?.running {
            self.owned(Who::of(guest), guest, "make it a template")
                .await?;
            check_no_snapshots(&self.pve, guest).await?;
            let running = || {
                Error::setup(format!("{guest} is running"))
                    .help("stop it first, or set `force: true`")
            };
            let args =
                json!({ "state": "stopped", "force": true, "timeout": force.ok_or_else(running)? });
            return self
                .ask_about(guest, if is_vm { "vm_power" } else { "ct_power" }, args)
                .await;
        }
        self.ask_about(
            guest,
            &format!("{}_to_template", guest.kind.prefix()),
            json!({}),
        )
        .await
    }

    /// `state: absent`. A running guest stays unless `force` is set.
    pub(super) async fn remove(
        &self,
        who: Who<'_>,
        force: bool,
        removal: &Removal,
    ) -> Result<Plan> {
        // Once the guest is gone, its name may lead to a template, which is not meant.
        let removing = self.observer.pinned("removing");
        let found = self.optional(who).await?;
        let is_meant = |guest: &Guest| {
            removing
                .as_ref()
                .is_none_or(|vmid| *vmid == guest.vmid.get())
        };
        let Some(guest) = found.filter(is_meant) else {
            let vmid = removing.unwrap_or_else(|| json!(who.vmid));
            let plan = Report::new().with("vmid", vmid.clone()).into();
            return Ok(self.with_msg(plan, format!("VM {vmid} removed"), "VM is already absent"));
        };
        self.owned(who, &guest, "destroy it").await?;
        if !force && self.pve.power(&guest).await?.running {
            let why = format!(
                "{guest} is running, so it was not removed: stop it first, or set `force: true`"
            );
            return Ok(Report::about(guest.subject())
                .with("msg", why.as_str())
                .warn(why)
                .into());
        }
        self.observer
            .pin("removing", || Ok(guest.vmid.get().into()))?;
        let args = json!({ "stop": force || guest.lock() == Some("suspended"), "allow_template": true,
            "purge": removal.purge, "unreferenced_disks": removal.destroy_unreferenced_disks });
        let plan = self
            .ask_about(&guest, &format!("{}_destroy", who.kind.prefix()), args)
            .await?;
        Ok(self.with_msg(
            plan,
            format!("VM {} removed", guest.vmid),
            "VM is already absent",
        ))
    }
}

pub(super) fn one_of(vmid: Option<Vmid>, name: Option<&str>, argument: &str) -> Result<()> {
    match vmid.is_some() || name.is_some() {
        true => Ok(()),
        false => Err(Error::invalid(format!(
            "the task names no guest: give `vmid` or `{argument}`"
        ))),
    }
}

pub(super) fn made_by_us(guest: &Guest) -> Result<bool> {
    Ok(Description::of(guest)?
        .marker
        .is_some_and(|marker| marker.made))
}

pub(super) fn unchanged(guest: &Guest) -> Plan {
    Report::about(guest.subject()).into()
}

/// A write to the guest's config, fenced by the reading that it was planned from.
pub(super) fn fenced(label: String, guest: &Guest, request: Request) -> Step {
    let request = guest
        .digest
        .iter()
        .fold(request, |request, digest| request.param("digest", digest));
    Step::api_without_effect(label, request).on_guest_despite_lock(guest.vmid)
}

/// Our planners merge a property string into what is there, where the collection replaces it. This adds the
/// deletions that make up the difference.
pub(super) fn replacing(guest: &Guest, mut settings: Map) -> Result<Map> {
    let mut deleted = Vec::new();
    for (key, value) in &settings {
        // PVE itself adds parts to these, and a container's NIC always gets its `type` back.
        let added = matches!(key.as_str(), "efidisk0" | "tpmstate0" | "machine");
        let Some(old) = guest.get(key).filter(|_| is_property_string(key) && !added) else {
            continue;
        };
        let (old, new) = (Props::parse(key, old)?, Props::from_json(key, value)?);
        let stays =
            |part: &str| IDENTITY.contains(&part) || (part == "type" && key.starts_with("net"));
        let gone = old
            .iter()
            .filter(|(part, _)| !stays(part) && new.get(part).is_none());
        deleted.extend(gone.map(|(part, _)| Json::from(format!("{key}.{part}"))));
    }
    deleted.extend(
        settings
            .get("delete")
            .and_then(Json::as_array)
            .into_iter()
            .flatten()
            .cloned(),
    );
    if !deleted.is_empty() {
        settings.insert("delete".into(), deleted.into());
    }
    Ok(settings)
}

/// Warns of arguments that the collection would pass over in silence.
pub(super) fn without_effect<'a>(
    plan: Plan,
    names: impl IntoIterator<Item = &'a str>,
    when: &str,
) -> Plan {
    let names: Vec<_> = names.into_iter().map(|name| format!("`{name}`")).collect();
    let warning = (!names.is_empty()).then(|| format!("not applied {when}: {}", names.join(", ")));
    plan.map_report(|report| report.warn_all(warning))
}

/// Of arguments that are each (name, given, used by this task), those that are given in vain.
pub(super) fn idle<'a>(
    arguments: impl IntoIterator<Item = (&'a str, bool, bool)>,
) -> impl Iterator<Item = &'a str> {
    arguments
        .into_iter()
        .filter(|(_, given, used)| *given && !used)
        .map(|(name, ..)| name)
}

/// Says which of a device's options stay although the collection would drop them, as the task does not name them.
pub(super) fn kept_warning(
    slot: &str,
    device: &Props,
    named: &dyn Fn(&str) -> bool,
) -> Option<String> {
    let kept = device
        .iter()
        .filter(|(part, _)| !named(part))
        .map(|(part, value)| format!("{part}={value}"));
    let kept = kept.collect::<Vec<_>>().join(", ");
    (!kept.is_empty()).then(|| {
        format!("{slot} keeps {kept}: community.proxmox would drop what a task leaves out")
    })
}
