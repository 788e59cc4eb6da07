use pvbook_converge::{Diff, Error, Impact, Module, Observer, Plan, Report, Result, Spec};
use pvbook_remote::quote;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::device::{self, Device};
use super::partition_table::{PartitionTable, split_size};
use crate::arguments::{refuse_arguments, word_of};
use crate::host::admin::{
    Answer, PlannedSteps, check_line, check_name, check_word, query, script, words,
};

pub(super) static SPEC: Spec = Spec::host::<Parted>("parted")
    .collections(super::COLLECTIONS)
    .example("- parted:\n    device: /dev/sdb\n    label: gpt\n    number: 1\n    state: present\n")
    .returns(&[
        (
            "disk",
            "The disk's `size`, `table`, `model` and block sizes.",
        ),
        (
            "partitions",
            "Each one's `num`, `begin`, `end`, `size`, `fstype`, `name` and `flags`.",
        ),
        ("script", "The words that parted was given."),
    ]);

/// A task may take two runs of parted, as only the first shows the flags that a new partition has.
const LAY_OUT: &str = "change the partitions";
const MARK: &str = "set the partition's name and flags";

/// parted aligns the end of a partition, and GPT keeps a copy of its table behind the last.
const END_TOLERANCE: f64 = (2 << 20) as f64;

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum State {
    #[default]
    Info,
    Present,
    Absent,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Label {
    Aix,
    Amiga,
    Bsd,
    Dvh,
    Gpt,
    Loop,
    Mac,
    #[default]
    Msdos,
    Pc98,
    Sun,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum PartitionType {
    #[default]
    Primary,
    Extended,
    Logical,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Alignment {
    #[default]
    Optimal,
    Minimal,
    Cylinder,
    None,
    Undefined,
}

/// Lists a disk's partitions, or makes, grows or removes one.
#[derive(Deserialize, JsonSchema)]
struct Parted {
    /// The disk, or an image file.
    device: String,
    /// `info` only lists.
    #[serde(default)]
    state: State,
    /// The partition's number. A new one must be the lowest that is free.
    number: Option<u32>,
    /// The kind of partition table. It is written only to a disk that holds nothing.
    #[serde(default)]
    label: Label,
    /// For a new partition. Under GPT it becomes the name.
    #[serde(default)]
    part_type: PartitionType,
    /// Where a new partition begins, such as `1MiB`. By default `0%`.
    part_start: Option<String>,
    /// Where it ends. By default `100%`; a negative size counts from the disk's end.
    part_end: Option<String>,
    /// The file system that a new partition is meant for. None is made.
    fs_type: Option<String>,
    /// Its name, under GPT.
    name: Option<String>,
    /// Its flags, such as `lvm`. Any others are turned off.
    #[serde(default)]
    flags: Vec<String>,
    /// Move the end of an existing partition to `part_end`. parted refuses to shrink it.
    #[serde(default)]
    resize: bool,
    /// The unit of the results: `B`, `KB` to `TB`, `KiB` to `TiB`, `s`, `%` or `compact`. By default `KiB`.
    unit: Option<String>,
    /// How a new partition is aligned.
    #[serde(default)]
    align: Alignment,
}

struct Observed {
    answer: Answer,
    /// The label and the words of the next run of parted, if one is needed.
    next: Option<(&'static str, Vec<String>)>,
    /// The words of all the task's runs.
    script: Vec<String>,
}

/// The bytes in one of parted's units.
fn bytes_per(unit: &str, disk_bytes: f64, sector: u32) -> Option<f64> {
    let power_of = |base: f64, units: [&str; 4]| {
        let power = units.iter().position(|known| *known == unit)?;
        Some(base.powi(power as i32 + 1))
    };
    match unit {
        "B" => Some(1.0),
        "s" => Some(sector.into()),
        "%" => Some(disk_bytes / 100.0),
        _ => power_of(1000.0, ["KB", "MB", "GB", "TB"])
            .or(power_of(1024.0, ["KiB", "MiB", "GiB", "TiB"])),
    }
}

fn owned<const N: usize>(words: [&str; N]) -> [String; N] {
    words.map(str::to_owned)
}

impl Parted {
    fn unit(&self) -> &str {
        self.unit.as_deref().unwrap_or("KiB")
    }

    fn start(&self) -> &str {
        self.part_start.as_deref().unwrap_or("0%")
    }

    fn end(&self) -> &str {
        self.part_end.as_deref().unwrap_or("100%")
    }

    /// `table` is in bytes.
    fn end_in_bytes(&self, table: &PartitionTable) -> Option<f64> {
        let (count, unit) = split_size(self.end())?;
        let bytes = count * bytes_per(unit, table.disk.size, table.disk.logical_block)?;
        Some(if bytes < 0.0 {
            table.disk.size + bytes
        } else {
            bytes
        })
    }

    /// Fails if a new partition table would destroy anything.
    fn check_is_empty(&self, device: &Device, table: &PartitionTable) -> Result<()> {
        if let Some(signature) = &device.signature {
            return Err(device
                .in_use(signature)
                .help("wipe it first, with `filesystem` and `state: absent`"));
        }
        if let Some(content) = device.content().filter(|_| table.disk.table == "unknown") {
            return Err(device
                .in_use(&content)
                .help("parted cannot read that table; repair it, or wipe it with wipefs"));
        }
        if table.partitions.is_empty() {
            return Ok(());
        }
        let kind = &table.disk.table;
        let error = device.in_use(&format!("a {kind} table with partitions"));
        Err(error.help(format!(
            "give `label: {kind}`, or remove the partitions first"
        )))
    }

    /// The words that make, resize or remove the partition. `table` is in bytes.
    fn layout(&self, number: u32, device: &Device, table: &PartitionTable) -> Result<Vec<String>> {
        let mut script = Vec::new();
        let partition = table.partition(number);
        if self.state == State::Absent {
            script.extend(
                partition
                    .iter()
                    .flat_map(|_| owned(["rm", &number.to_string()])),
            );
            return Ok(script);
        }
        if table.disk.table != word_of(&self.label) {
            self.check_is_empty(device, table)?;
            script.extend(owned(["mklabel", &word_of(&self.label)]));
        }
        match partition {
            None => {
                // parted takes the lowest free number. With any other, each run would add a partition.
                let lowest = if matches!(self.part_type, PartitionType::Logical) {
                    5
                } else {
                    1
                };
                if (lowest..).find(|free| table.partition(*free).is_none()) != Some(number) {
                    let problem = format!(
                        "a new partition of {} would not get the number {number}",
                        self.device
                    );
                    return Err(Error::failed(problem)
                        .help("make those before it first")
                        .at("number"));
                }
                script.extend(owned(["mkpart", &word_of(&self.part_type)]));
                script.extend(self.fs_type.clone());
                script.extend(owned([self.start(), self.end()]));
                script.splice(..0, owned(["unit", self.unit()]));
            }
            Some(partition) if self.resize => {
                let end = self.end_in_bytes(table).unwrap_or(partition.end);
                if (end - partition.end).abs() > END_TOLERANCE {
                    script.extend(owned(["resizepart", &number.to_string(), self.end()]));
                }
            }
            Some(_) => {}
        }
        Ok(script)
    }

    /// The words that give the partition its name and its flags.
    fn marks(&self, number: u32, table: &PartitionTable) -> Vec<String> {
        let mut script = Vec::new();
        let Some(partition) = table
            .partition(number)
            .filter(|_| self.state == State::Present)
        else {
            return script;
        };
        let number = number.to_string();
        if let Some(name) = self.name.as_ref().filter(|name| **name != partition.name) {
            // parted splits its arguments into words once more.
            script.extend(owned(["name", &number, &format!("\"{name}\"")]));
        }
        let mut wanted = self.flags.clone();
        // parted sets these two together.
        if wanted.iter().any(|flag| flag == "esp") && !wanted.iter().any(|flag| flag == "boot") {
            wanted.push("boot".into());
        }
        let is_wanted = |flag: &&String| {
            wanted.contains(flag) || (*flag == "esp" && wanted.iter().any(|flag| flag == "boot"))
        };
        for flag in wanted.iter().filter(|flag| !partition.flags.contains(flag)) {
            script.extend(owned(["set", &number, flag, "on"]));
        }
        for flag in partition
            .flags
            .iter()
            .filter(|flag| !wanted.is_empty() && !is_wanted(flag))
        {
            script.extend(owned(["set", &number, flag, "off"]));
        }
        if !script.is_empty() {
            script.splice(..0, owned(["unit", self.unit()]));
        }
        script
    }
}

impl Module for Parted {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        check_name("device", &self.device)?;
        self.flags
            .iter()
            .try_for_each(|flag| check_word("flags", flag))?;
        self.fs_type
            .iter()
            .try_for_each(|kind| check_word("fs_type", kind))?;
        let name = self.name.as_deref().unwrap_or_default();
        check_line("name", name)?;
        let is_unit = |unit: &str| bytes_per(unit, 0.0, 0).is_some();
        let has_unit = |size: &str| split_size(size).is_some_and(|(_, unit)| is_unit(unit));
        if [self.unit(), self.start(), self.end()]
            .iter()
            .any(|text| text.ends_with("cyl") || *text == "chs")
        {
            return Err(Error::unsupported("cylinders are not supported").at("unit"));
        }
        const NEEDS_UNIT: &str = "a position needs its unit, as in 1MiB or 100%";
        refuse_arguments([
            (
                self.state != State::Info && self.number.is_none_or(|number| number == 0),
                "number",
                "a partition's `number`, from 1 up, is needed",
            ),
            (
                !is_unit(self.unit()) && self.unit() != "compact",
                "unit",
                "parted has no such `unit`",
            ),
            (!has_unit(self.start()), "part_start", NEEDS_UNIT),
            (!has_unit(self.end()), "part_end", NEEDS_UNIT),
            (
                name.contains(['"', '\'']),
                "name",
                "`name` cannot hold a quote",
            ),
        ])
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        let print = |field, unit| {
            format!(
                "pv_field {field}; parted -s -m {} -- unit {unit} print 2>&1 || pv_field failed\n",
                quote(&self.device)
            )
        };
        let text = format!(
            "pv_need parted\n{}{}{}",
            device::probe(&self.device),
            print("bytes", "B"),
            print("shown", self.unit())
        );
        let answer = query(observer, &text).await?;
        let device = Device::read(&answer, &self.device)?;
        // parted lists no partitions for a damaged table, just as for a blank disk.
        let listing = answer.get("bytes");
        if answer.has("failed") && !listing.contains("unrecognised disk label") {
            let complaint = listing.split("BYT;").next().unwrap_or_default().trim();
            return Err(Error::failed(format!(
                "parted cannot read {}: {complaint}",
                self.device
            )));
        }
        let table = PartitionTable::parse(&listing)?;
        let Some(number) = self.number.filter(|_| self.state != State::Info) else {
            let script = owned(["unit", self.unit(), "print"]).into();
            return Ok(Observed {
                answer,
                next: None,
                script,
            });
        };
        let (mut script, mut next) = (Vec::new(), None);
        for label in [LAY_OUT, MARK] {
            if observer.done(label).is_none() && next.is_none() {
                let words = match label {
                    LAY_OUT => self.layout(number, &device, &table)?,
                    _ => self.marks(number, &table),
                };
                if !words.is_empty() {
                    observer.pin(label, || Ok(json!(words)))?;
                    next = Some((label, words));
                }
            }
            let words = observer
                .pinned(label)
                .map(serde_json::from_value::<Vec<String>>);
            script.extend(words.into_iter().flatten().flatten());
        }
        Ok(Observed {
            answer,
            next,
            script,
        })
    }

    fn plan(
        &self,
        Observed {
            answer,
            next,
            script: all_words,
        }: Observed,
    ) -> Result<Plan> {
        let mut work = PlannedSteps::default();
        if let Some((label, next)) = next {
            let alignment = match self.align {
                Alignment::Undefined => String::new(),
                other => format!(" -a {}", word_of(&other)),
            };
            // From 3.5 on, `--fix` moves GPT's second table to the end of a disk that has grown.
            let command = format!(
                "fix=; ! parted --help | grep -q -e --fix || fix=-f\nparted -s $fix -m{alignment} {} --{}",
                quote(&self.device),
                words(&next)
            );
            let impact = if self.state == State::Absent {
                Impact::Destroys
            } else {
                Impact::Live
            };
            let diff = Diff::value(&self.device, None, Some(next.join(" ")));
            work.add(
                answer.step("disks", label, script(&command)),
                [diff.impact(impact)],
            );
        }
        let PartitionTable { disk, partitions } = PartitionTable::parse(&answer.get("shown"))?;
        let report = Report::new()
            .with("disk", json!(disk))
            .with("partitions", json!(partitions))
            .with("script", all_words);
        Ok(work.plan_and_observe_again(report))
    }
}
