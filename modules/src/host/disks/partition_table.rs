//! What `parted --machine print` says of a disk.

use pvbook_converge::{Error, Result};
use serde::Serialize;

#[derive(Serialize)]
pub(super) struct Disk {
    dev: String,
    pub size: f64,
    unit: String,
    /// `unknown` if there is none, and `loop` if a file system takes the whole disk.
    pub table: String,
    model: String,
    pub logical_block: u32,
    physical_block: u32,
}

#[derive(Serialize)]
pub(super) struct Partition {
    pub num: u32,
    begin: f64,
    pub end: f64,
    size: f64,
    fstype: String,
    pub name: String,
    pub flags: Vec<String>,
    unit: String,
}

pub(super) struct PartitionTable {
    pub disk: Disk,
    pub partitions: Vec<Partition>,
}

/// `1.5GiB` is 1.5 and `GiB`.
pub(super) fn split_size(text: &str) -> Option<(f64, &str)> {
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || "-.".contains(c));
    Some((text.strip_suffix(unit)?.parse().ok()?, unit.trim()))
}

/// Fields are separated by colons, and one within a field has a backslash before it.
fn fields(line: &str) -> Vec<String> {
    let line = line.trim_end_matches(';').replace("\\:", "\0");
    line.split(':')
        .map(|field| field.replace('\0', ":"))
        .collect()
}

impl PartitionTable {
    pub fn parse(output: &str) -> Result<Self> {
        Self::read(output)
            .ok_or_else(|| Error::failed(format!("cannot read parted's answer: {output}")))
    }

    fn read(output: &str) -> Option<Self> {
        let mut lines = output.lines().skip_while(|line| *line != "BYT;").skip(1);
        let [dev, size, _, logical, physical, table, model, ..] = &fields(lines.next()?)[..] else {
            return None;
        };
        let (size, unit) = split_size(size)?;
        let unit = unit.to_lowercase();
        let mut partitions = Vec::new();
        for line in lines.filter(|line| line.ends_with(';')) {
            let [num, begin, end, size, fstype, name, flags] = &fields(line)[..] else {
                return None;
            };
            partitions.push(Partition {
                num: num.parse().ok()?,
                begin: split_size(begin)?.0,
                end: split_size(end)?.0,
                size: split_size(size)?.0,
                fstype: fstype.clone(),
                name: name.clone(),
                flags: flags.split_terminator(", ").map(str::to_owned).collect(),
                unit: unit.clone(),
            });
        }
        let disk = Disk {
            dev: dev.clone(),
            size,
            unit,
            table: table.clone(),
            model: model.clone(),
            logical_block: logical.parse().ok()?,
            physical_block: physical.parse().ok()?,
        };
        Some(Self { disk, partitions })
    }

    pub fn partition(&self, number: u32) -> Option<&Partition> {
        self.partitions
            .iter()
            .find(|partition| partition.num == number)
    }
}
