//! Turns the settings of a create or update into what is stored, allocating disks on the way.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;

use super::rewrites;
use crate::Config;
use crate::api::call::Context;
use crate::api::transfer::virtual_size;
use crate::error::{Failure, Outcome, die, reject};
use crate::runtime::Job;
use crate::schema::vm;
use crate::world::property::{self, Drive};
use crate::world::{Files, NewVolume, split_file_volid, storage_of};

/// Whether a line holds a public key whose data names the same type as its label does.
fn is_public_key(line: &str) -> bool {
    let words: Vec<&str> = line.split_whitespace().collect();
    words.iter().zip(words.iter().skip(1)).any(|(label, data)| {
        let blob = STANDARD.decode(data).unwrap_or_default();
        let mut fields = Vec::new();
        let mut rest = blob.as_slice();
        while let Some((length, tail)) = rest.split_first_chunk() {
            let Some((field, tail)) = tail.split_at_checked(u32::from_be_bytes(*length) as usize)
            else {
                break;
            };
            fields.push(field);
            rest = tail;
        }
        fields.len() > 1
            && fields.first() == Some(&label.as_bytes())
            && (rest.is_empty() || label.contains("-cert-"))
    })
}

fn checked_drive(call: &Context, key: &str, value: &str) -> Outcome<Drive> {
    let mut drive = Drive::from_parts(vm::parts(key, value, call.sim.version));
    rewrites::drive_limits(key, &mut drive)?;
    if drive.options.has("import-from") && drive.requested_size() != Some(0) {
        return reject(
            key,
            "'import-from' requires special syntax - use <storage ID>:0,import-from=<source>",
        );
    }
    if split_file_volid(&drive.file).is_some_and(|(_, content, _)| content == "iso")
        && !drive.is_cdrom()
    {
        if call.sim.since(8, 4) {
            return reject(key, "explicit 'media=cdrom' is required for iso images");
        }
        drive.options.set("media", "cdrom");
    }
    Ok(drive)
}

/// The request's settings, with drives and NICs rewritten and new MACs and ids drawn.
pub(super) fn settings(call: &Context) -> Outcome<Config> {
    let keys = percent_decode_str(call.text("sshkeys")).decode_utf8_lossy();
    if !keys
        .lines()
        .all(|line| line.trim().is_empty() || line.starts_with('#') || is_public_key(line))
    {
        return die("SSH public key validation error");
    }
    let mut settings = Config::default();
    for (key, value) in call
        .params
        .iter()
        .filter(|(key, _)| vm::setting(key, call.sim.version).is_some())
    {
        let (key, value) = match key.as_str() {
            "cdrom" if call.get("ide2").is_some() => {
                return reject("cdrom", "unable to set 'cdrom' and 'ide2' together");
            }
            "cdrom" => ("ide2", format!("{value},media=cdrom")),
            key => (key, value.clone()),
        };
        let stored = match key {
            _ if key != "description" && value.contains(['\n', '\r']) => {
                return die(format!(
                    "unable to parse value of '{key}' - property contains a line feed"
                ));
            }
            _ if property::is_drive(key) => checked_drive(call, key, &value)?.to_string(),
            _ if property::slot(key, "net").is_some() => {
                call.sim.world_mut().nic_with_mac(&value, false)
            }
            "vmgenid" if value == "1" => property::uuid(&mut call.sim.world_mut().random),
            "cpuunits" => rewrites::cpu_units(&value),
            "description" => value.trim_end().to_owned(),
            // The file then holds `KEY: `, whose space is read back as the value.
            _ if value.is_empty() => " ".to_owned(),
            _ => value,
        };
        settings.set(key, stored);
    }
    Ok(settings)
}

fn import_size(call: &Context, source: &str) -> Outcome<u64> {
    let world = call.sim.world();
    match (storage_of(source), split_file_volid(source)) {
        (None, _) => {
            let files = &call.sim.files;
            let mut stored = world.storages.values().flat_map(|spec| {
                files
                    .list(&call.node, spec)
                    .into_iter()
                    .filter(move |file| {
                        let name = file.volid.rsplit('/').next().unwrap_or_default();
                        files.reported_file(spec, file.content, name) == source
                    })
            });
            let file = stored
                .next()
                .ok_or_else(|| Failure::not_modelled("importing from outside a storage"))?;
            Ok(virtual_size(&Files::read(&file.path)?))
        }
        (_, Some(_)) => Ok(virtual_size(&Files::read(
            &call.sim.files.existing(&world, &call.node, source)?,
        )?)),
        (_, None) => Ok(world.existing_volume(&call.node, source)?.size),
    }
}

/// Allocates what a drive asks for, or looks up the volume that it names. `others` is the rest of the
/// configuration; each new volume is added to `created`, for the caller to free if it then fails.
pub(super) async fn realise(
    (call, job): (&Context, &Job),
    key: &str,
    mut drive: Drive,
    others: &Config,
    created: &mut Vec<String>,
) -> Outcome<Drive> {
    let attached = others
        .drives()
        .find(|(other, drive)| *other != key && drive.is_cloudinit());
    if let Some((other, _)) = attached.filter(|_| drive.is_cloudinit()) {
        return die(format!(
            "{key} - cloud-init drive is already attached at '{other}'"
        ));
    }
    if matches!(drive.file.as_str(), "none" | "cdrom") {
        drive.options.remove("size");
    }
    let Some(storage) = storage_of(&drive.file).map(String::from) else {
        return Ok(drive);
    };
    if drive.file.ends_with(":cloudinit") {
        let usual = NewVolume::cloudinit(call.vmid());
        let volume = NewVolume {
            format: drive.options.remove("format").or(usual.format.clone()),
            ..usual
        };
        drive.file = job.allocate(&storage, &volume).await?;
        created.push(drive.file.clone());
        drive.options.set("media", "cdrom");
    } else if let Some(asked) = drive.requested_size() {
        let source = drive.options.remove("import-from");
        let size = match (&source, key) {
            (Some(source), _) => import_size(call, source)
                .map_err(|e| e.after(&format!("cannot import from '{source}' - ")))?,
            (None, "efidisk0") if drive.options.get("efitype") == Some("4m") => 528 << 10,
            (None, "efidisk0") => 128 << 10,
            (None, "tpmstate0") => 4 << 20,
            (None, _) => asked,
        };
        // A volume is imported in its own format, if the storage has that (qemu-server, `resolve_dst_disk_format`).
        let source_volume = source
            .as_deref()
            .filter(|source| storage_of(source).is_some());
        let source_format = source_volume
            .and_then(|source| source.rsplit_once('.'))
            .map(|(_, extension)| extension.to_owned())
            .filter(|extension| matches!(extension.as_str(), "qcow2" | "vmdk"));
        let volume = NewVolume {
            format: drive.options.remove("format").or(source_format),
            ..NewVolume::disk(call.vmid(), size)
        };
        drive.file = job.allocate(&storage, &volume).await?;
        // `create_disks` makes no base volume of what `import_from_volid` has copied (qemu-server, API2/Qemu.pm).
        if others.flag("template") && source_volume.is_none() {
            drive.file = call.sim.world_mut().make_base(&call.node, &drive.file)?;
        }
        created.push(drive.file.clone());
        drive.set_size(size);
        if source.is_some() {
            job.copy(size, &storage, None).await?;
        }
    } else {
        let world = call.sim.world();
        let size = match split_file_volid(&drive.file) {
            Some(_) => call
                .sim
                .files
                .locate(&world, &call.node, &drive.file)?
                .metadata()
                .ok()
                .map(|meta| meta.len()),
            None => world
                .volume(&call.node, &drive.file)
                .map(|volume| volume.size),
        };
        drive.set_size(
            size.ok_or_else(|| Failure::died(format!("volume {} does not exist", drive.file)))?,
        );
        return Ok(drive);
    }
    job.log(format!("{key}: successfully created disk '{drive}'"));
    Ok(drive)
}
