//! The ISO 9660 image, laid out as cloud-init's NoCloud source wants it.

use std::io::Cursor;

use hadris_iso::read::PathSeparator;
use hadris_iso::write::options::{CreationFeatures, IsoFormatOptions};
use hadris_iso::write::{InputEntry, InputTree, IsoImageWriter};
use pvbook_converge::{Error, Result};

const SECTOR: usize = 2048;
/// Room for the descriptors and directories, and for Linux, which reads ahead past the last file.
const SPARE_SECTORS: usize = 64;

pub(super) fn build(files: Vec<(&str, Vec<u8>)>) -> Result<Vec<u8>> {
    let sectors = SPARE_SECTORS
        + files
            .iter()
            .map(|(_, bytes)| bytes.len().div_ceil(SECTOR))
            .sum::<usize>();
    let entries = files
        .into_iter()
        .map(|(name, bytes)| InputEntry::file(name, bytes))
        .collect();
    let options = IsoFormatOptions {
        volume_name: "CIDATA".into(),
        system_id: None,
        volume_set_id: None,
        publisher_id: None,
        preparer_id: None,
        application_id: Some("PVBOOK".into()),
        sector_size: SECTOR,
        // Plain ISO 9660 has no name like `user-data`. Linux reads Rock Ridge, and Windows Joliet.
        features: CreationFeatures::extensions(),
        path_separator: PathSeparator::ForwardSlash,
        strict_charset: false,
    };
    let mut image = Cursor::new(vec![0; sectors * SECTOR]);
    IsoImageWriter::create(
        &mut image,
        InputTree::new(PathSeparator::ForwardSlash, entries),
        options,
    )
    .map_err(|error| Error::failed(format!("cannot build the cloud-init ISO: {error}")))?;
    Ok(image.into_inner())
}
