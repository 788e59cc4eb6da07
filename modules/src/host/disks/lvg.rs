use pvbook_converge::{Diff, Error, Impact, Module, Observer, Plan, Report, Result, Spec};
use pvbook_remote::quote;
use schemars::JsonSchema;
use serde::Deserialize;

use super::device::{self, Device};
use super::lvm::{self, check_volume_name, number};
use crate::arguments::yes;
use crate::host::admin::{Answer, PlannedSteps, check_name, query, script, transition, words};

pub(super) static SPEC: Spec = Spec::host::<VolumeGroup>("lvg")
    .collections(super::COLLECTIONS)
    .example("- lvg:\n    vg: data\n    pvs: [/dev/sdb]\n    pvresize: true\n");

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum State {
    #[default]
    Present,
    Absent,
    Active,
    Inactive,
}

/// Makes, changes or removes an LVM volume group.
#[derive(Deserialize, JsonSchema)]
struct VolumeGroup {
    /// Its name.
    vg: String,
    /// Its devices. They are needed to make it.
    #[serde(default)]
    pvs: Vec<String>,
    /// `active` and `inactive` also set that for its volumes, now and at boot.
    #[serde(default)]
    state: State,
    /// The size of a new group's extents, by default 4 MiB.
    pesize: Option<String>,
    /// More arguments for pvcreate.
    #[serde(default)]
    pv_options: String,
    /// More arguments for vgcreate.
    #[serde(default)]
    vg_options: String,
    /// Grow each physical volume to fill its device.
    #[serde(default)]
    pvresize: bool,
    /// Take the devices that `pvs` does not list out of the group. LVM refuses for one that holds data.
    #[serde(default = "yes")]
    remove_extra_pvs: bool,
    /// Remove a group that has volumes, or take a device that holds a file system or a partition table.
    #[serde(default)]
    force: bool,
    /// Only `false` is supported.
    #[serde(default)]
    reset_vg_uuid: bool,
    /// Only `false` is supported.
    #[serde(default)]
    reset_pv_uuid: bool,
}

struct PhysicalVolume {
    /// With links resolved.
    path: String,
    group: String,
    /// Its device has room for another extent.
    can_grow: bool,
}

fn physical_volumes(answer: &Answer) -> Result<Vec<PhysicalVolume>> {
    let real_paths = answer.get("real_paths");
    let mut volumes = Vec::new();
    for ([_, group, whole, start, size, extent], path) in lvm::rows(answer, "pvs")?
        .into_iter()
        .zip(real_paths.lines())
    {
        let unused = number(&whole)?.saturating_sub(number(&start)? + number(&size)?);
        volumes.push(PhysicalVolume {
            path: path.to_owned(),
            group,
            can_grow: unused > number(&extent)?,
        });
    }
    Ok(volumes)
}

impl VolumeGroup {
    fn add(&self, work: &mut PlannedSteps, answer: &Answer, verb: &str, command: &str, diff: Diff) {
        let label = format!("{verb} the volume group {}", self.vg);
        work.add(answer.step("disks", label, script(command)), [diff]);
    }

    fn activation(&self) -> Option<&'static str> {
        match self.state {
            State::Active => Some("y"),
            State::Inactive => Some("n"),
            State::Present | State::Absent => None,
        }
    }

    /// The task's devices that are not in the group yet. Each is free to be taken.
    fn new_devices(&self, answer: &Answer, volumes: &[PhysicalVolume]) -> Result<Vec<String>> {
        let mut paths = Vec::new();
        for given in &self.pvs {
            let device = Device::read(answer, given)?;
            match (
                volumes.iter().find(|volume| volume.path == device.path),
                device.content(),
            ) {
                (Some(volume), _) if volume.group == self.vg => continue,
                (Some(volume), _) if !volume.group.is_empty() => {
                    let problem = format!("{given} is in the volume group {}", volume.group);
                    return Err(Error::failed(problem).at("pvs"));
                }
                (None, Some(content)) if !self.force => {
                    return Err(device.in_use(&content).help("`force: true` writes over it"));
                }
                _ => paths.push(device.path),
            }
        }
        Ok(paths)
    }

    fn pvcreate(&self, devices: &[String]) -> String {
        format!(
            "pvcreate{} -f{}",
            words(self.pv_options.split_whitespace()),
            words(devices)
        )
    }

    fn create(&self, answer: &Answer, work: &mut PlannedSteps) -> Result<()> {
        let devices = self.new_devices(answer, &physical_volumes(answer)?)?;
        if devices.is_empty() {
            return Err(Error::failed("a new volume group needs `pvs`").at("pvs"));
        }
        let mut options = words(self.vg_options.split_whitespace());
        if let Some(flag) = self
            .activation()
            .filter(|_| !options.contains("--setautoactivation"))
        {
            options += &format!(" --setautoactivation {flag}");
        }
        let extent = quote(self.pesize.as_deref().unwrap_or("4"));
        let command = format!(
            "{} && vgcreate{options} -s {extent} {}{}",
            self.pvcreate(&devices),
            self.vg,
            words(&devices)
        );
        let diff = Diff::value(
            format!("volume group {}", self.vg),
            None,
            Some(devices.join(", ")),
        );
        self.add(work, answer, "make", &command, diff);
        Ok(())
    }

    fn change_devices(&self, answer: &Answer, work: &mut PlannedSteps) -> Result<()> {
        let (vg, mut volumes) = (&self.vg, physical_volumes(answer)?);
        let added = self.new_devices(answer, &volumes)?;
        if !added.is_empty() {
            let command = format!(
                "{} && vgextend {vg}{}",
                self.pvcreate(&added),
                words(&added)
            );
            let diff = Diff::value(format!("devices of {vg}"), None, Some(added.join(", ")));
            self.add(work, answer, "extend", &command, diff);
        }
        volumes.retain(|volume| volume.group == *vg);
        let listed: Vec<_> = self
            .pvs
            .iter()
            .filter_map(|given| Device::find(answer, given))
            .collect();
        for PhysicalVolume { path, can_grow, .. } in volumes {
            if self.remove_extra_pvs && listed.iter().all(|device| device.path != path) {
                let command = format!("vgreduce --force {vg} {}", quote(&path));
                let diff = Diff::value(format!("devices of {vg}"), Some(path.clone()), None);
                self.add(work, answer, &format!("take {path} out of"), &command, diff);
            } else if self.pvresize && can_grow {
                let diff = transition(&path, "a part of its device", "all of it");
                self.add(
                    work,
                    answer,
                    &format!("grow {path} in"),
                    &format!("pvresize {}", quote(&path)),
                    diff,
                );
            }
        }
        Ok(())
    }

    fn activate(&self, answer: &Answer, flag: &str, work: &mut PlannedSteps) -> Result<()> {
        let (vg, is_wanted) = (&self.vg, self.state == State::Active);
        // An older LVM always activates at boot, and does not know the column.
        if answer.has("at_boot") && (answer.get("at_boot").trim() == "enabled") != is_wanted {
            let diff = transition(format!("{vg} active at boot"), !is_wanted, is_wanted);
            self.add(
                work,
                answer,
                "set the activation of",
                &format!("vgchange --setautoactivation {flag} {vg}"),
                diff,
            );
        }
        let volumes = lvm::rows::<2>(answer, "lvs")?;
        if volumes
            .iter()
            .any(|[group, attributes]| group == vg && lvm::is_active(attributes) != is_wanted)
        {
            let diff = transition(format!("{vg} active"), !is_wanted, is_wanted);
            self.add(
                work,
                answer,
                "switch",
                &format!("vgchange --activate {flag} {vg}"),
                diff,
            );
        }
        Ok(())
    }
}

impl Module for VolumeGroup {
    type Observed = Answer;

    fn check(&self) -> Result<()> {
        if self.reset_vg_uuid || self.reset_pv_uuid {
            return Err(Error::unsupported("resetting a UUID is not supported").at("reset_vg_uuid"));
        }
        self.pvs
            .iter()
            .try_for_each(|device| check_name("pvs", device))?;
        check_volume_name("vg", &self.vg)
    }

    async fn observe(&self, observer: &Observer) -> Result<Answer> {
        let mut text = lvm::report("vgs", "vg_name,lv_count");
        text += &lvm::report(
            "pvs",
            "pv_name,vg_name,dev_size,pe_start,pv_size,vg_extent_size",
        );
        text += "pv_field real_paths; printf '%s\\n' \"$r\" | while IFS=' ;' read -r p _; do\n\
                 [ -z \"$p\" ] || readlink -f \"$p\" || echo \"$p\"; done\n";
        if self.activation().is_some() {
            text += &lvm::report("lvs", "vg_name,lv_attr");
            text += &format!(
                "! r=$(vgs --noheadings -o vg_autoactivation {} 2>/dev/null) || pv_field at_boot \"$r\"\n",
                self.vg
            );
        }
        text.extend(self.pvs.iter().map(|path| device::probe(path)));
        query(observer, &text).await
    }

    fn plan(&self, answer: Answer) -> Result<Plan> {
        let vg = &self.vg;
        let group = lvm::rows::<2>(&answer, "vgs")?
            .into_iter()
            .find(|[name, _]| name == vg);
        let mut work = PlannedSteps::default();
        match (group, self.state) {
            (None, State::Absent) => {}
            (None, _) => self.create(&answer, &mut work)?,
            (Some([_, volumes]), State::Absent) => {
                if volumes != "0" && !self.force {
                    let problem = format!("the volume group {vg} still has volumes");
                    return Err(Error::failed(problem).help("`force: true` removes them with it"));
                }
                let diff = Diff::value(
                    format!("volume group {vg}"),
                    Some(format!("{volumes} volumes")),
                    None,
                );
                self.add(
                    &mut work,
                    &answer,
                    "remove",
                    &format!("vgremove --force {vg}"),
                    diff.impact(Impact::Destroys),
                );
            }
            (Some(_), _) => {
                if let Some(flag) = self.activation() {
                    self.activate(&answer, flag, &mut work)?;
                }
                if !self.pvs.is_empty() {
                    self.change_devices(&answer, &mut work)?;
                }
            }
        }
        Ok(work.plan(Report::new()))
    }
}
