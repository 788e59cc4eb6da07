//! Comparing the inputs of a VM's cloud-init image with the marker's record, and rebuilding the image.

use pvbook_cluster::volume::CloudInitChanges;
use pvbook_converge::{
    Change, Diff, Effect, Error, Guest, Observer, Plan, Pve, Report, Result, Step,
};
use pvbook_pve::Request;

use super::vendor_edit::{self, VendorEdit, VendorWork};
use super::{instance, node_dns};
use crate::pve::guest::cloud_init::delivery::{self, Obstacle};
use crate::pve::guest::cloud_init::restart::awaits_restart;
use crate::pve::guest::cloud_init::{content, inputs, snippets};
use crate::pve::guest::common::{Description, Marker};
use crate::pve::guest::settings::{self, Context, Settings, Update, password};

/// The name of the node's DNS settings in a list of parts.
const NODE_DNS: &str = "DNS";

/// What the image would be built from now, and how that differs from the record.
pub(super) struct Inputs {
    /// The marker's fields that describe them.
    record: Vec<(String, Option<String>)>,
    /// The record describes this VM as it has been since: there is one, and no rollback or restore came after it.
    known: bool,
    /// The parts that differ from the record.
    stale: Vec<&'static str>,
    node_dns_changed: bool,
    /// A meta snippet gives the instance-id that it gave before.
    same_fixed_id: bool,
    /// What stale vendor data changes. `None` if it is not stale, or cannot be read for want of SSH.
    vendor_edit: Option<VendorEdit>,
    /// Why the data would not reach the guest.
    pub problems: Vec<Error>,
    pub warnings: Vec<String>,
}

impl Inputs {
    pub async fn observe(observer: &Observer, pve: &Pve<'_>, guest: &Guest) -> Result<Self> {
        let description = Description::of(guest)?;
        let mut record = Vec::new();
        let mut stale = Vec::new();
        let mut problems = Vec::new();
        let mut warnings = Vec::new();
        let mut instance_id = None;
        let mut vendor_data = Some(Vec::new());
        let mut for_cloud_init = true;
        for part in inputs::PARTS {
            let fingerprint = match inputs::snippet(guest, part) {
                Some(volid) => {
                    let snippet = snippets::examine(pve, guest, &volid).await?;
                    problems.extend(snippet.problems(observer, guest, part));
                    warnings.extend(snippet.warning(observer, guest, part));
                    match (part, &snippet.content) {
                        ("meta", _) => instance_id = snippet.instance_id(observer),
                        ("vendor", data) => vendor_data.clone_from(data),
                        ("user", Some(data)) => {
                            for_cloud_init =
                                content::has_header(data) || !content::is_for_another_program(data);
                        }
                        _ => {}
                    }
                    snippet.fingerprint
                }
                None if part == "user" => inputs::of_generated(
                    guest,
                    part,
                    password::stored(pve, guest).await?.as_deref(),
                ),
                None => inputs::of_generated(guest, part, None),
            };
            let field = inputs::field(part);
            if description
                .field(&field)
                .is_none_or(|old| !inputs::same(old, &fingerprint))
            {
                stale.push(part);
            }
            record.push((field, Some(fingerprint)));
        }
        if for_cloud_init && Obstacle::ConfigDrive.is_in(guest) {
            problems.push(Obstacle::ConfigDrive.error(guest));
        }
        let work = vendor_data.map(|data| VendorWork::of(observer, &data));
        let mut vendor_edit = None;
        if let Some(work) = &work
            && stale.contains(&"vendor")
        {
            vendor_edit = Some(work.compare(observer, guest, "")?);
        }
        if stale.contains(&"vendor") || (work.is_some() && !stale.is_empty()) {
            let fingerprint = work
                .map(|work| work.fingerprint(observer, guest, ""))
                .transpose()?;
            record.push((inputs::VENDOR_WORK.to_owned(), fingerprint));
        }

        let node_dns = node_dns::fingerprint(observer, pve, guest).await?;
        let generation = guest.get("vmgenid").map(inputs::short);
        // `None` unless both the record and the present value are there to compare.
        let differs =
            |field, now: &Option<String>| Some(description.field(field)? != now.as_deref()?);
        let rolled_back = differs(inputs::GENERATION, &generation) == Some(true);
        let known = description.marker.as_ref().is_some_and(inputs::recorded) && !rolled_back;
        let node_dns_changed = differs(inputs::NODE_DNS, &node_dns) == Some(true);
        let same_fixed_id = Obstacle::FixedInstanceId.is_in(guest)
            && (!stale.contains(&"meta")
                || differs(inputs::INSTANCE_ID, &instance_id) == Some(false));
        let others = [
            (inputs::NODE_DNS, node_dns),
            (inputs::GENERATION, generation),
            (inputs::INSTANCE_ID, instance_id),
            (inputs::OWN_CHANGE, None),
            (inputs::OBSTACLE, None),
        ];
        record.extend(others.map(|(field, value)| (field.to_owned(), value)));
        Ok(Self {
            record,
            known,
            stale,
            node_dns_changed,
            same_fixed_id,
            vendor_edit,
            problems,
            warnings,
        })
    }

    /// Whether the VM has data that pvbook has not built into its image.
    pub fn are_new(&self) -> bool {
        !self.stale.is_empty()
    }

    /// As [`Self::are_new`], but not for a running VM that merely has no record yet.
    pub async fn await_a_boot(&self, pve: &Pve<'_>, guest: &Guest) -> Result<bool> {
        if self.known || !self.are_new() {
            return Ok(self.are_new());
        }
        let power = pve.power(guest).await?;
        Ok(!power.running || awaits_restart(guest, &Description::of(guest)?, &power))
    }

    /// Notes the problem if a guest that has booted would pass over the new data.
    pub async fn check_instance_id(&mut self, pve: &Pve<'_>, guest: &Guest) -> Result<()> {
        let same_id = self.same_fixed_id || (self.stale == ["vendor"] && !self.node_dns_changed);
        if !self.known || !same_id {
            return Ok(());
        }
        if self
            .stale
            .iter()
            .any(|part| matches!(*part, "user" | "network"))
        {
            self.problems.push(Obstacle::FixedInstanceId.error(guest));
        } else if self
            .vendor_edit
            .as_ref()
            .is_some_and(|edit| edit.needs_new_instance)
        {
            let warning = vendor_edit::not_repeated(pve, guest, "a `meta` snippet").await?;
            self.warnings.push(warning);
        }
        Ok(())
    }

    /// The label differs with the inputs, so that an image that was rebuilt from older ones does not count.
    fn label(&self) -> String {
        format!(
            "regenerate cloud-init ({:.6})",
            inputs::short(&format!("{:?}", self.record))
        )
    }
}

pub(crate) struct Image {
    context: Context,
    slot: String,
    inputs: Inputs,
    /// The stale parts that the guest has not booted with.
    unread: Vec<&'static str>,
    /// The marker is out of date, even if the image is not.
    records: bool,
    /// The guest would do something else at its next boot.
    needs_reboot: bool,
    rebuilt: bool,
    reruns: bool,
}

/// The stale parts that the guest has not booted with. PVE rebuilds the image at every start, so a record that differs
/// may only be behind.
async fn unread_parts(
    pve: &Pve<'_>,
    context: &Context,
    inputs: &Inputs,
) -> Result<Vec<&'static str>> {
    let Context {
        guest,
        description,
        power,
        ..
    } = context;
    let mut unread = inputs.stale.clone();
    if inputs.node_dns_changed {
        unread.push(NODE_DNS);
    }
    if unread.is_empty() || !power.running || awaits_restart(guest, description, power) {
        return Ok(unread);
    }
    // Of a change by somebody else, or to a snippet, the marker cannot say whether it came before the last start.
    let is_own_change = description.field(inputs::OWN_CHANGE) == Some(&inputs::of_settings(guest));
    if (!inputs.known || is_own_change) && !pve.read(CloudInitChanges(guest)).await? {
        unread.retain(|part| *part == NODE_DNS || inputs::snippet(guest, part).is_some());
    }
    if unread.iter().any(|part| *part != "vendor") && instance::is_current(pve, guest).await? {
        unread.retain(|part| *part == "vendor");
    }
    Ok(unread)
}

impl Image {
    pub(super) async fn observe(
        observer: &Observer,
        pve: &Pve<'_>,
        guest: Guest,
        slot: String,
        mut inputs: Inputs,
    ) -> Result<Self> {
        // What is wrong with data that the guest already has is no reason to stop a play.
        if inputs.are_new() {
            Error::all(std::mem::take(&mut inputs.problems))?;
        }
        inputs
            .warnings
            .extend(inputs.problems.iter().map(delivery::as_warning));
        let has_obstacle = Obstacle::noted(&guest, &Description::of(&guest)?).is_some();
        let records = inputs.are_new() || inputs.node_dns_changed || has_obstacle;
        let context = Context::observe(observer, pve, guest, &Settings::default(), records).await?;
        let guest = &context.guest;

        let rebuilt = observer.done(&inputs.label()).is_some();
        // Rebuilding empties PVE's list of changes, so the answer from before it is kept.
        let note = format!("unread before: {}", inputs.label());
        let noted = match observer.pinned(&note) {
            Some(noted) => noted,
            None => {
                let parts = unread_parts(pve, &context, &inputs).await?;
                observer.pin(&note, || Ok(parts.into()))?
            }
        };
        let is_unread = |part: &str| {
            noted
                .as_array()
                .is_some_and(|noted| noted.contains(&part.into()))
        };
        let mut unread = inputs.stale.clone();
        unread.retain(|part| is_unread(part));
        inputs.node_dns_changed = is_unread(NODE_DNS);
        let vendor_needs_reboot = inputs
            .vendor_edit
            .as_ref()
            .is_none_or(|edit| edit.needs_reboot);
        let needs_reboot = unread
            .iter()
            .any(|part| *part != "vendor" || vendor_needs_reboot);
        let new_id = inputs.node_dns_changed || unread.iter().any(|part| *part != "vendor");
        let reruns = inputs.known && new_id && !inputs.same_fixed_id;
        let reruns = observer.pin("reruns", || Ok(reruns.into()))? == true;

        if inputs.known && unread == ["vendor"] && inputs.vendor_edit.is_none() {
            inputs.warnings.push(format!(
                "only the vendor data of {guest} changed, which keeps its instance-id: a guest \
                 that has booted does not redo its first-boot work"
            ));
        }
        if inputs.node_dns_changed && !inputs.stale.contains(&"network") {
            inputs.warnings.push(format!(
                "{guest} takes its DNS settings from {}, where they are no longer the same, and \
                 gets them at its next start; with its own `nameserver` and `searchdomain` it \
                 would not depend on its node",
                guest.node
            ));
        }
        Ok(Self {
            context,
            slot,
            inputs,
            unread,
            records,
            needs_reboot,
            rebuilt,
            reruns,
        })
    }

    pub(super) fn plan(self) -> Result<Plan> {
        let Self {
            context,
            slot,
            inputs,
            mut unread,
            records,
            needs_reboot,
            rebuilt,
            reruns,
        } = self;
        let guest = context.guest.clone();
        let power = context.power.clone();
        let label = inputs.label();
        let finish = |report: Report| {
            report
                .with("drive", slot)
                .with("reruns_first_boot", reruns)
                .warn_all(inputs.warnings)
        };
        if !records {
            return Ok(finish(settings::report(&guest, &context.description, &power)).into());
        }
        if rebuilt || (unread.is_empty() && !inputs.node_dns_changed) {
            // Only now that the image is known to be built is that recorded; a run killed before this builds it again.
            let mut update = Update::new(context, &Settings::default());
            let marker = update
                .description
                .marker
                .get_or_insert_with(|| Marker::new(guest.vmid));
            for (field, value) in inputs.record {
                marker.set(&field, value);
            }
            // No task has asked for the node's DNS settings, so they alone are no reason to reboot.
            if needs_reboot {
                update.await_restart();
            }
            return update.plan(finish);
        }
        let impact = super::impact(reruns, power.running && needs_reboot);
        if inputs.node_dns_changed && !unread.contains(&"network") {
            unread.push(NODE_DNS);
        }
        let diff = if inputs.known {
            let after = format!("regenerated with new {} data", unread.join(", "));
            Diff::value("cloud-init", Some("stale".to_owned()), Some(after))
        } else {
            Diff::value("cloud-init", None, Some("generated".to_owned()))
        };
        // The image is rebuilt in place, so the VM's config and disks stay as they are.
        let effect = Effect::update_guest(guest.clone());
        let step = Step::api(label, Request::put(guest.path("/cloudinit")), effect)
            .on_guest(&guest)
            .requires(guest.acl(), "VM.Config.Cloudinit")
            .requires(guest.acl(), "VM.Config.Options");
        Ok(Change::new(finish(Report::about(guest.subject())))
            .step(step)
            .diff(diff.impact(impact))
            .into())
    }
}
