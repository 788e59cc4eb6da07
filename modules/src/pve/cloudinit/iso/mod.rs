//! `cloudinit_iso`: cloud-init's NoCloud seed as an ISO, which the API can upload where it cannot a snippet.
//!
//! The marker first notes the storage; then the ISO is uploaded and attached; then older ones are removed. So
//! wherever a run is killed, every ISO of a VM is in a place that its marker names.

mod data;
mod iso9660;
mod novelty;

use pvbook_cluster::volume::Volume;
use pvbook_converge::{
    AtArgument, Change, Diff, Error, Guest, Json, KnownArgs, Map, Module, Observer, Plan, Report,
    Result, Scope, Spec,
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::arguments::refuse_arguments;
use crate::pve::cloudinit::regen::impact;
use crate::pve::guest::cloud_init::delivery::{self, Obstacle};
use crate::pve::guest::cloud_init::inputs;
use crate::pve::guest::cloud_init::isos::{self, Leftovers, attached};
use crate::pve::guest::common::{Description, GuestSelector, Marker};
use crate::pve::guest::drive::Drive;
use crate::pve::guest::settings::{Context, Settings, Update, boot, staged};
use crate::pve::guest::{NAME, NODE, PENDING, REBOOT_NEEDED, VMID};
use crate::pve::storage_content::{Content, StorageContent};
use data::Seed;
pub(crate) use data::has_instance_id;
use novelty::Novelty;

pub(super) static SPEC: Spec = Spec::pve::<CloudinitIso>("cloudinit_iso")
    .may_change(may_change)
    .returns(&[
        VMID,
        NAME,
        NODE,
        ("volid", "The ISO."),
        ("drive", "The slot that it is attached at."),
        (
            "reruns_first_boot",
            "Whether this change gives the guest a new instance-id.",
        ),
        PENDING,
        REBOOT_NEEDED,
    ])
    .example(
        r#"
- cloudinit_iso:
    storage: local
    user_data: |
      #cloud-config
      packages: [qemu-guest-agent]
- vm_power: { state: rebooted, only_if_needed: true }
"#,
    );

fn may_change(args: &KnownArgs) -> Vec<Scope> {
    let mut scopes = args.guest();
    scopes.push(Scope::files("iso"));
    scopes
}

/// Gives a VM custom cloud-init data with only an API token, as a NoCloud ISO in a CD-ROM drive.
///
/// The ISO takes the place of PVE's cloud-init drive, which is removed. It is replaced exactly when an input has
/// changed, and `vm_destroy` removes it. Each part is text, or a map that is written as YAML. User and network data
/// that are not given are PVE's own, from `ciuser`, `sshkeys`, `ipconfig0` and the rest, so run this after they are set.
#[derive(Default, Deserialize, JsonSchema)]
pub(crate) struct CloudinitIso {
    #[serde(flatten)]
    pub guest: GuestSelector,
    /// A storage with the `iso` content type. By default the one in use, else a shared one, else `local`.
    pub storage: Option<String>,
    /// Replaces PVE's user data. A map becomes cloud-config. An Ignition or Talos config is recognised, and gets no header.
    #[schemars(extend("type" = ["string", "object"], "writeOnly" = true, "x-document" = true))]
    pub user_data: Option<Json>,
    /// Adds to the user data. A map becomes cloud-config.
    #[schemars(extend("type" = ["string", "object"], "writeOnly" = true, "x-document" = true))]
    pub vendor_data: Option<Json>,
    /// Replaces PVE's network data, in cloud-init's version 1 or 2.
    #[schemars(extend("type" = ["string", "object"], "x-aliases" = ["network_config"]))]
    pub network_data: Option<Json>,
    /// Merged over the defaults: the VM's name as `local-hostname`, and an `instance-id` that changes with the user
    /// and network data.
    #[schemars(extend("type" = ["string", "object"]))]
    pub meta_data: Option<Json>,
    /// `user_data` is for another program than cloud-init: write it as it is, unchecked.
    #[serde(default)]
    pub raw: bool,
    /// Accept new data that keeps the instance-id: an edit of `vendor_data` alone, or any under an id that `meta_data`
    /// sets. A guest that has booted then takes only what cloud-init does at every boot.
    #[serde(default)]
    pub keep_instance: bool,
}

pub(crate) enum Observed {
    /// A write to the config, if any is due, and the task's own results.
    Config(Box<Update>, Map, Vec<String>),
    Upload(Box<Upload>),
    Tidy(Report, Leftovers),
}

pub(crate) struct Upload {
    guest: Guest,
    storage_content: StorageContent,
    name: String,
    image: Vec<u8>,
    file: Volume,
    diff: Diff,
}

/// The settings that put the ISO into the drive at `slot`. `was_appended` says that PVE has added that drive to the
/// boot order, as it does with any new CD-ROM drive (qemu-server, `update_vm_api`).
fn attachment(guest: &Guest, slot: &str, volid: &str, was_appended: bool) -> Result<Settings> {
    let mut wanted = Map::new();
    wanted.insert(slot.to_owned(), format!("{volid},media=cdrom").into());
    if was_appended && let Some(order) = boot::without_appended(guest, slot) {
        wanted.insert(boot::KEY.to_owned(), order.into());
    }
    // Of two drives labelled `cidata`, the guest would read either.
    if let Some(drive) = Drive::cloud_init(guest)? {
        wanted.insert("delete".to_owned(), drive.slot.into());
    }
    Settings::parse(wanted)
}

impl Module for CloudinitIso {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        refuse_arguments([(
            self.raw && self.user_data.is_none(),
            "raw",
            "`raw` goes with `user_data`",
        )])
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let given = data::Given::read(self, observer)?;
        let (pve, guest) = self.guest.vm(observer).await?;
        let present = attached(&guest)?;

        let storage = self
            .storage
            .as_deref()
            .or(present.as_ref().and_then(Drive::storage));
        let storage_content = StorageContent::choose(&pve, &guest.node, storage, Content::Iso)
            .await
            .at("storage")?;
        let mut seed = Seed::observe(given, observer, &pve, &guest).await?;
        let name = seed.file_name.clone();
        let slot = match &present {
            Some(drive) => drive.slot.clone(),
            None => delivery::free_slot(&guest)?,
        };
        let volid = storage_content.volid(&name);
        let current = present
            .as_ref()
            .is_some_and(|drive| drive.volume() == volid);
        let old = present.as_ref().map(Drive::volume);
        let novelty = Novelty::observe(self, observer, &pve, &guest, &seed).await?;
        let Novelty {
            is_new_data,
            needs_reboot,
            reruns_first_boot,
            problem,
            warning,
        } = novelty;
        seed.problems.extend(problem);
        seed.warnings.extend(warning);
        // What is wrong with data that the guest already has is no reason to stop a play.
        let blocked = Obstacle::noted(&guest, &Description::of(&guest)?).is_some();
        if is_new_data || blocked {
            Error::all(std::mem::take(&mut seed.problems))?;
        }
        seed.warnings
            .extend(seed.problems.iter().map(delivery::as_warning));

        let noted = isos::is_noted(&guest, &storage_content)?;
        // A file that is listed but was never attached may be half of an upload.
        let uploaded = noted
            && (observer
                .done(&storage_content.label("upload", &name))
                .is_some()
                || (current && storage_content.find(&pve, &name).await?.is_some()));
        let appended = Description::of(&guest)?.field(Marker::APPENDED) == Some(&slot);
        let settings = if uploaded {
            // The drive is taken out of the order that was pending before PVE appended it.
            let mut intended = guest.clone();
            if let Some(order) = staged::overwritten_boot_order(observer, &guest) {
                intended.set(boot::KEY, order);
            }
            attachment(&intended, &slot, &volid, current && appended)?
        } else {
            Settings::parse(Map::new())?
        };
        let context = Context::observe(
            observer,
            &pve,
            guest.clone(),
            &settings,
            !uploaded || blocked,
        )
        .await?;
        let power = context.power.clone();
        if !current && power.ha_managed {
            isos::check_for_ha(&guest, &storage_content.storage)?;
        }
        if noted && !uploaded {
            let is_first_iso = power.running && old.is_none();
            let impact = impact(
                reruns_first_boot || is_first_iso,
                power.running && needs_reboot,
            );
            let after = Some(format!("an ISO on {}", storage_content.storage.place()));
            let diff = Diff::value("cloud-init", old.map(|_| "stale".into()), after).impact(impact);
            let image = iso9660::build(seed.files(observer, &pve, &guest).await?)?;
            let mut file = Volume::default();
            // A plan leaves out the parts that PVE generates.
            if !observer.check_mode() {
                file.size = Some(image.len() as u64);
            }
            return Ok(Observed::Upload(Box::new(Upload {
                guest,
                storage_content,
                name,
                image,
                file,
                diff,
            })));
        }

        let mut kept = isos::noted(&guest)?;
        let mut context = context;
        if uploaded && context.holds(&settings) {
            let leftovers = Leftovers::superseded(&pve, &guest).await?;
            if !leftovers.is_empty() {
                return Ok(Observed::Tidy(Report::about(guest.subject()), leftovers));
            }
            seed.warnings.extend(leftovers.warnings);
            if kept.len() > leftovers.occupied.len().max(1) {
                kept = leftovers.occupied;
                context = Context::observe(observer, &pve, guest.clone(), &settings, true).await?;
            }
        }
        let mut update = Update::new(context, &settings);
        update.shows_boot = false;
        let marker = update
            .description
            .marker
            .get_or_insert_with(|| Marker::new(guest.vmid));
        isos::note(marker, kept, &storage_content);
        if uploaded {
            let owed = !current && (appended || boot::would_append(&guest, &slot));
            marker.set(
                Marker::APPENDED,
                if owed { Some(slot.clone()) } else { None },
            );
            update.description.set(inputs::OBSTACLE, None);
        }
        if uploaded && is_new_data {
            update.description.set(
                inputs::VENDOR_WORK,
                Some(
                    seed.vendor_work(observer)
                        .fingerprint(observer, &guest, &name)?,
                ),
            );
        }
        if uploaded && needs_reboot {
            update.await_restart();
        }
        if delivery::may_be_unseen(&guest, &slot) {
            seed.warnings.push(format!(
                "{guest} boots with OVMF and has its ISO at {slot}, where some cloud images miss it; \
                 after `vm_config: {{ delete: {slot} }}` it is attached on SCSI"
            ));
        }
        let mut values = Map::new();
        values.insert("volid".into(), volid.into());
        values.insert("drive".into(), slot.into());
        values.insert("reruns_first_boot".into(), reruns_first_boot.into());
        Ok(Observed::Config(Box::new(update), values, seed.warnings))
    }

    fn plan(&self, observed: Self::Observed) -> Result<Plan> {
        match observed {
            Observed::Config(update, values, warnings) => {
                update.plan(|report| report.with_all(values).warn_all(warnings))
            }
            Observed::Upload(upload) => {
                let Upload {
                    guest,
                    storage_content,
                    name,
                    image,
                    file,
                    diff,
                } = *upload;
                let step = storage_content
                    .upload(&name, image.into(), file)
                    .on_guest(&guest);
                Ok(Change::new(Report::about(guest.subject()))
                    .step(step)
                    .diff(diff)
                    .into())
            }
            Observed::Tidy(report, leftovers) => Ok(leftovers.removal(report).into()),
        }
    }
}
