use pvbook_converge::{Diff, Error, Impact, Module, Observer, Plan, Report, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;

use super::lvm::{self, check_volume_name, number};
use crate::arguments::{Presence, refuse_arguments, unless_empty, yes};
use crate::host::admin::{
    Answer, NO_EFFECT, PlannedSteps, check_name, flags, query, script, transition, words,
};
use crate::host::files::split;

pub(super) static SPEC: Spec = Spec::host::<LogicalVolume>("lvol")
    .collections(super::COLLECTIONS)
    .example("- lvol:\n    vg: data\n    lv: postgres\n    size: 50G\n    resizefs: true\n")
    .returns(&[
        ("vg", "The group, if the volume was there."),
        ("lv", "The volume, likewise."),
        ("size", "Its size before the task, in the unit of `size`."),
    ]);

/// Makes, resizes or removes an LVM volume, thin pool or snapshot.
#[derive(Deserialize, JsonSchema)]
struct LogicalVolume {
    /// The volume group.
    vg: String,
    /// The volume's name.
    #[serde(default, deserialize_with = "unless_empty")]
    lv: Option<String>,
    /// A size such as `512` (MiB) or `50G`, or a share such as `80%VG` or `100%FREE`. With `+` or `-` it is a change, which
    /// is made on every run.
    #[serde(default, deserialize_with = "unless_empty")]
    size: Option<String>,
    /// Whether it should be there. A removal needs `force`.
    #[serde(default)]
    state: Presence,
    /// The thin pool that `lv` is in. Without `lv`, the task is about the pool.
    #[serde(default, deserialize_with = "unless_empty")]
    thinpool: Option<String>,
    /// The name of a snapshot of `lv`, which the task is then about.
    #[serde(default, deserialize_with = "unless_empty")]
    snapshot: Option<String>,
    /// The physical volumes that it may use.
    #[serde(default)]
    pvs: Vec<String>,
    /// More arguments for lvcreate.
    #[serde(default)]
    opts: String,
    /// Resize its file system with it.
    #[serde(default)]
    resizefs: bool,
    /// Whether a volume that is larger than `size` is to shrink. That needs `force`.
    #[serde(default = "yes")]
    shrink: bool,
    /// Allow shrinking and removal.
    #[serde(default)]
    force: bool,
    /// Whether an existing volume should be active.
    #[serde(default = "yes")]
    active: bool,
}

enum Amount {
    Bytes { bytes: u64, unit: u64 },
    Percent { percent: u64, of_free: bool },
}

struct Size {
    /// `+`, `-`, or neither.
    sign: Option<char>,
    amount: Amount,
    /// As LVM takes it, without the sign.
    text: String,
}

const MIB: u64 = 1 << 20;

impl Size {
    fn parse(given: &str) -> Option<Self> {
        let sign = given.chars().next().filter(|sign| "+-".contains(*sign));
        let text = given.strip_prefix(['+', '-']).unwrap_or(given);
        let amount = match text.split_once('%') {
            Some((percent, whole @ ("VG" | "PVS" | "FREE" | "ORIGIN"))) => Amount::Percent {
                percent: percent.parse().ok().filter(|percent| *percent <= 100)?,
                of_free: matches!(whole, "FREE" | "ORIGIN"),
            },
            Some(_) => return None,
            None => {
                let digits = text.trim_end_matches(char::is_alphabetic);
                // LVM reads either case as a power of 1024.
                let unit = match text.strip_prefix(digits)?.to_lowercase().as_str() {
                    "" => MIB,
                    "s" => 512,
                    letter => {
                        1 << (10
                            * ["b", "k", "m", "g", "t", "p", "e"]
                                .iter()
                                .position(|unit| *unit == letter)?)
                    }
                };
                let count: f64 = digits
                    .parse()
                    .ok()
                    .filter(|_| digits.starts_with(|c: char| c.is_ascii_digit()))?;
                Amount::Bytes {
                    bytes: (count * unit as f64) as u64,
                    unit,
                }
            }
        };
        Some(Self {
            sign,
            amount,
            text: text.to_owned(),
        })
    }

    fn option(&self) -> &'static str {
        match self.amount {
            Amount::Bytes { .. } => "-L",
            Amount::Percent { .. } => "-l",
        }
    }

    /// `bytes` in the unit of this size, to the two decimals that lvs shows.
    fn shown(&self, bytes: u64) -> f64 {
        match self.amount {
            Amount::Bytes { unit, .. } => in_units(bytes, unit),
            Amount::Percent { .. } => in_units(bytes, MIB),
        }
    }

    /// Whether a volume that is to grow or shrink has come that far by what lvs shows. Ansible goes by that, and
    /// does not take 4 GiB off a volume of 1.004 TiB for `size: 1T`.
    fn is_reached(&self, current: u64, grows: bool) -> bool {
        let (None, Amount::Bytes { bytes, unit }) = (self.sign, &self.amount) else {
            return false;
        };
        // The number of bytes was cut to a whole one.
        let excess = self.shown(current) * *unit as f64 - *bytes as f64;
        if grows { excess > -1.0 } else { excess < 1.0 }
    }

    /// The size that a volume of `current` bytes is to have, in whole extents.
    fn wanted(&self, current: u64, group: &Group) -> u64 {
        let extent = group.extent.max(1);
        let bytes = match self.amount {
            Amount::Bytes { bytes, .. } => bytes.div_ceil(extent).saturating_mul(extent),
            Amount::Percent { percent, of_free } => {
                let whole = if of_free { group.free } else { group.size };
                whole / extent * percent / 100 * extent
            }
        };
        match self.sign {
            Some('+') => current.saturating_add(bytes),
            Some(_) => current.saturating_sub(bytes),
            None => bytes,
        }
    }
}

fn in_units(bytes: u64, unit: u64) -> f64 {
    (bytes as f64 / unit as f64 * 100.0).round() / 100.0
}

/// LVM fails if its own rounding, or the room on `pvs`, leaves a volume as it is.
fn unless_same_size(command: &str) -> String {
    format!(
        "said=$({command} 2>&1) || case $said in\n\
         *'matches existing size'*|*'not larger than existing size'*) echo '{NO_EFFECT}';;\n\
         *) printf '%s\\n' \"$said\" >&2; exit 1;;\n\
         esac"
    )
}

/// In bytes.
struct Group {
    size: u64,
    free: u64,
    extent: u64,
}

/// A command's label and text, and what it changes.
type Work = (&'static str, String, Diff);

impl LogicalVolume {
    /// `lv` without the group, if it is given as `VG/LV` or `/dev/VG/LV`.
    fn lv(&self) -> Option<&str> {
        let given = self.lv.as_deref()?;
        match given.trim_start_matches("/dev/").split_once('/') {
            Some((group, name)) if group == self.vg => Some(name),
            _ => Some(given),
        }
    }

    fn name(&self) -> &str {
        let name = self.snapshot.as_deref().or(self.lv());
        name.or(self.thinpool.as_deref()).unwrap_or_default()
    }

    /// The origin of a snapshot, or the pool of a thin volume.
    fn parent(&self) -> Option<&str> {
        match &self.snapshot {
            Some(_) => self.lv(),
            None => self.lv().and(self.thinpool.as_deref()),
        }
    }

    fn path(&self) -> String {
        format!("{}/{}", self.vg, self.name())
    }

    fn size(&self) -> Option<Size> {
        Size::parse(self.size.as_deref()?)
    }

    fn creation(&self) -> Result<Work> {
        let (vg, size) = (&self.vg, self.size());
        let extent = match &size {
            Some(size) if size.sign == Some('-') => {
                return Err(Error::failed("a new volume cannot shrink").at("size"));
            }
            Some(size) if self.thinpool.is_some() && self.lv.is_some() => {
                format!(" -V {}", size.text)
            }
            Some(size) => format!(" {} {}", size.option(), size.text),
            // The snapshot of a thin volume needs none.
            None if self.snapshot.is_some() => String::new(),
            None => return Err(Error::failed("a new volume needs a `size`").at("size")),
        };
        let place = match (&self.snapshot, &self.thinpool, self.lv()) {
            (Some(snapshot), _, Some(lv)) => format!("-s -n {snapshot} {vg}/{lv}"),
            (_, Some(pool), Some(lv)) => format!("-n {lv} -T {vg}/{pool}"),
            (_, Some(pool), None) => format!("-T {vg}/{pool}"),
            _ => format!("-n {} {vg}{}", self.name(), words(&self.pvs)),
        };
        let command = format!(
            "lvcreate --yes{extent}{} {place}",
            words(split(&self.opts)?)
        );
        let after = self.size.clone().unwrap_or("a snapshot".into());
        Ok(("make", command, Diff::value(self.path(), None, Some(after))))
    }

    fn resizing(&self, size: &Size, current: u64, group: &Group) -> Result<Option<Work>> {
        let (path, wanted) = (self.path(), size.wanted(current, group));
        let is_share = matches!(size.amount, Amount::Percent { .. });
        let sign = size.sign.map(String::from).unwrap_or_default();
        let arguments = format!(
            "{} {} {sign}{} {path}{}",
            flags(&[("--resizefs", self.resizefs)]),
            size.option(),
            size.text,
            words(&self.pvs)
        );
        let diff = transition(format!("{path} MiB"), current / MIB, wanted / MIB);
        if size.is_reached(current, wanted > current) {
            return Ok(None);
        }
        if wanted > current {
            // Given a share, lvextend would take what is free and call that a success.
            if is_share && wanted - current > group.free {
                let problem = format!(
                    "{path} cannot grow to {} MiB, as {} has {} MiB free",
                    wanted / MIB,
                    self.vg,
                    group.free / MIB
                );
                return Err(Error::failed(problem).at("size"));
            }
            let command = unless_same_size(&format!("lvextend{arguments}"));
            return Ok(Some(("grow", command, diff)));
        }
        // LVM may have rounded a share up.
        let rounding = if is_share { group.extent } else { 0 };
        let may_shrink = self.shrink || (size.sign.is_some() && !is_share);
        if current <= wanted + rounding || !may_shrink {
            return Ok(None);
        }
        if wanted == 0 || !self.force {
            let problem = format!("{path} would shrink to {} MiB", wanted / MIB);
            return Err(Error::failed(problem)
                .help("`shrink: false` keeps its size, and `force: true` lets it shrink")
                .at("size"));
        }
        Ok(Some((
            "shrink",
            unless_same_size(&format!("lvreduce --force{arguments}")),
            diff.impact(Impact::Destroys),
        )))
    }

    fn removal(&self, size: u64) -> Result<Work> {
        let path = self.path();
        if !self.force {
            return Err(Error::failed(format!("removing {path} needs `force: true`")).at("state"));
        }
        let diff = Diff::value(&path, Some(format!("{} MiB", size / MIB)), None);
        Ok((
            "remove",
            format!("lvremove --force {path}"),
            diff.impact(Impact::Destroys),
        ))
    }

    fn activation(&self) -> Work {
        let command = format!(
            "lvchange -a{} {}",
            if self.active { 'y' } else { 'n' },
            self.path()
        );
        (
            "switch",
            command,
            transition(format!("{} active", self.path()), !self.active, self.active),
        )
    }
}

impl Module for LogicalVolume {
    type Observed = Answer;

    fn check(&self) -> Result<()> {
        check_volume_name("vg", &self.vg)?;
        for (argument, name) in [
            ("lv", self.lv()),
            ("thinpool", self.thinpool.as_deref()),
            ("snapshot", self.snapshot.as_deref()),
        ] {
            name.iter()
                .try_for_each(|name| check_volume_name(argument, name))?;
        }
        self.pvs
            .iter()
            .try_for_each(|device| check_name("pvs", device))?;
        split(&self.opts)?;
        refuse_arguments([
            (
                self.lv.is_none() && self.thinpool.is_none(),
                "lv",
                "`lv` or `thinpool` is needed",
            ),
            (
                self.snapshot.is_some() && self.thinpool.is_some(),
                "snapshot",
                "`snapshot` does not go with `thinpool`",
            ),
            (
                self.size.is_some() && self.size().is_none(),
                "size",
                "`size` is a size such as 50G, or a share of VG, PVS, FREE or ORIGIN such as 100%FREE",
            ),
            (
                self.snapshot.is_none()
                    && self
                        .size()
                        .is_some_and(|size| size.text.ends_with("ORIGIN")),
                "size",
                "only a snapshot has an ORIGIN",
            ),
        ])
    }

    async fn observe(&self, observer: &Observer) -> Result<Answer> {
        let text = lvm::report("vgs", "vg_name,vg_size,vg_free,vg_extent_size")
            + &lvm::report("lvs", "vg_name,lv_name,lv_size,lv_attr");
        query(observer, &text).await
    }

    fn plan(&self, answer: Answer) -> Result<Plan> {
        let groups = lvm::rows::<4>(&answer, "vgs")?;
        let Some([_, size, free, extent]) = groups.iter().find(|[name, ..]| *name == self.vg)
        else {
            if self.state.wanted() {
                return Err(answer
                    .missing(format!("there is no volume group {}", self.vg))
                    .at("vg"));
            }
            return Ok(Report::new().into());
        };
        let group = Group {
            size: number(size)?,
            free: number(free)?,
            extent: number(extent)?,
        };
        let volumes = lvm::rows::<4>(&answer, "lvs")?;
        let find = |sought: &str| {
            volumes
                .iter()
                .find(|[vg, name, ..]| *vg == self.vg && name == sought)
        };
        if let Some(parent) = self.parent().filter(|parent| find(parent).is_none()) {
            return Err(answer.missing(format!("there is no volume {}/{parent}", self.vg)));
        }
        let volume = find(self.name());
        let mut report = Report::new().with("msg", "");
        let mut all = Vec::new();
        match (volume, self.state) {
            (None, Presence::Absent) => {}
            (None, Presence::Present) => all.push(self.creation()?),
            (Some([_, _, size, _]), Presence::Absent) => all.push(self.removal(number(size)?)?),
            (Some([_, _, size, attributes]), Presence::Present) => {
                let (current, wanted) = (number(size)?, self.size());
                if let Some(wanted) = &wanted {
                    all.extend(self.resizing(wanted, current, &group)?);
                }
                if lvm::is_active(attributes) != self.active {
                    all.push(self.activation());
                }
                let shown = wanted.map_or(in_units(current, MIB), |size| size.shown(current));
                report = report
                    .with("vg", self.vg.as_str())
                    .with("lv", self.name())
                    .with("size", shown);
            }
        }
        let mut steps = PlannedSteps::default();
        for (verb, command, diff) in all {
            steps.add(
                answer.step("disks", format!("{verb} {}", self.path()), script(&command)),
                [diff],
            );
        }
        Ok(steps.plan(report))
    }
}
