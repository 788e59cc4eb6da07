//! A guest's reading of a NoCloud ISO: ISO 9660's root directory, with the Rock Ridge names that Linux shows.

use std::collections::HashMap;
use std::io::Read;
use std::path::Path;

use super::cloudinit::CloudInitImage;

const SECTOR: usize = 2048;
/// No seed is larger, and an installer's ISO is not worth reading whole.
const LARGEST: u64 = 8 << 20;

/// The bytes that a directory record points at.
fn extent<'a>(image: &'a [u8], record: &[u8]) -> Option<&'a [u8]> {
    let number = |at: usize| Some(u32::from_le_bytes(*record.get(at..)?.first_chunk()?) as usize);
    image.get(number(2)? * SECTOR..)?.get(..number(10)?)
}

/// The `NM` entry among those that follow the record's own name.
fn long_name(record: &[u8]) -> Option<&[u8]> {
    let mut entries = record.get(33 + (usize::from(*record.get(32)?) | 1)..)?;
    loop {
        let (entry, rest) = entries.split_at_checked(usize::from(*entries.get(2)?).max(4))?;
        if entry.starts_with(b"NM") {
            return entry.get(5..);
        }
        entries = rest;
    }
}

/// `None` unless the volume is labelled `cidata` and has both `meta-data` and `user-data`, as cloud-init requires.
pub(super) fn read(path: &Path) -> Option<CloudInitImage> {
    let mut image = Vec::new();
    std::fs::File::open(path)
        .ok()?
        .take(LARGEST)
        .read_to_end(&mut image)
        .ok()?;
    let volume = image
        .get(16 * SECTOR..)
        .filter(|volume| volume.starts_with(b"\x01CD001"))?;
    if !matches!(volume.get(40..72)?.trim_ascii_end(), b"cidata" | b"CIDATA") {
        return None;
    }
    let mut files = HashMap::new();
    for mut records in extent(&image, volume.get(156..)?)?.chunks(SECTOR) {
        while let Some(length @ 1..) = records.first() {
            let (record, rest) = records.split_at_checked(usize::from(*length))?;
            files.extend(long_name(record).zip(extent(&image, record)));
            records = rest;
        }
    }
    let text = |name: &str| {
        files
            .get(name.as_bytes())
            .map(|bytes| String::from_utf8_lossy(bytes).into_owned())
    };
    let meta_data = text("meta-data")?;
    let meta: serde_json::Value = crate::yaml::read(&meta_data).ok()?;
    Some(CloudInitImage {
        instance_id: meta
            .get("instance-id")
            .and_then(|id| id.as_str())
            .unwrap_or("nocloud")
            .to_owned(),
        user_data: text("user-data")?,
        network_data: text("network-config").unwrap_or_default(),
        vendor_data: text("vendor-data").unwrap_or_default(),
        meta_data,
    })
}
