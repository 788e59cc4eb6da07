//! vzdump. An archive is a real file on its storage, which holds the guest's config and the sizes of its disks.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::call::{Call, Context};
use super::route::Table;
use super::storage::check_volume_access;
use crate::error::{Failure, Outcome, die};
use crate::runtime::Job;
use crate::schema::{boolean, formats, formatted, int, one_of, text};
use crate::world::{Files, property, split_file_volid, unix_time};
use crate::{Behaviour, Config, Guest, GuestKind};

const FORMAT: u32 = 1;
/// The parameters that the simulator acts on. It knows the others' names only.
const MODELLED: [&str; 10] = [
    "node",
    "prune-backups",
    "vmid",
    "storage",
    "mode",
    "compress",
    "remove",
    "protected",
    "notes-template",
    "quiet",
];

#[derive(Serialize, Deserialize)]
pub(super) struct Archive {
    format: u32,
    pub config: Config,
    /// The size of each disk that was saved, by its key.
    pub disks: BTreeMap<String, u64>,
    pub files: BTreeMap<String, Vec<u8>>,
    pub behaviour: Behaviour,
    time: u64,
    notes: Option<String>,
    pub protected: bool,
}

pub(super) fn routes(table: &mut Table) {
    table.add("POST /nodes/{node}/vzdump", start).params(&[
        formatted("storage", formats::storage_id),
        one_of("mode", "snapshot|suspend|stop"),
        one_of("compress", "0|1|gzip|lzo|zstd"),
        text("notes-template").max_length(1024).requires("storage"),
        boolean("protected").requires("storage"),
        boolean("all|quiet|remove|stdexcludes|stdout|stop"),
        int("bwlimit|ionice|lockwait|pigz|stopwait|zstd"),
        int("maxfiles").before(9, 2),
        text("vmid|dumpdir|exclude|exclude-path|mailnotification|mailto|performance|pool|prune-backups|script|tmpdir"),
        text("notification-mode").since(8, 1),
        text("notification-policy|notification-target").since(8, 1).before(9, 0),
        text("fleecing").since(8, 2),
        text("job-id|pbs-change-detection-mode").since(8, 3),
    ]);
    table
        .add("GET /nodes/{node}/vzdump/extractconfig", extract_config)
        .protected()
        .params(&[text("volume").required()]);
}

/// The kind and id of the guest in an archive's name.
pub(super) fn subject(volid: &str) -> Option<(&str, u32)> {
    let (_, _, name) = split_file_volid(volid).filter(|(_, content, _)| *content == "backup")?;
    let mut words = name.strip_prefix("vzdump-")?.split('-');
    Some((words.next()?, words.next()?.parse().ok()?))
}

impl Archive {
    pub fn read(call: &Context, volid: &str) -> Outcome<Self> {
        let path = call
            .sim
            .files
            .existing(&call.sim.world(), &call.node, volid)?;
        let archive = serde_json::from_slice::<Self>(&Files::read(&path)?).ok();
        archive
            .filter(|archive| archive.format == FORMAT)
            .ok_or_else(|| Failure::died("vma: not a vma file - wrong magic number"))
    }
}

/// Adds what a storage's listing tells of a backup.
pub(super) fn describe(call: &Context, volid: &str, row: &mut Value) {
    if row["content"] != "backup" {
        return;
    }
    match subject(volid) {
        Some((kind, vmid)) => (row["subtype"], row["vmid"]) = (json!(kind), json!(vmid)),
        None => row["subtype"] = json!("unknown"),
    }
    row["format"] = json!(
        volid
            .rsplit('/')
            .next()
            .and_then(|name| name.split_once('.'))
            .map(|(_, format)| format)
    );
    let Ok(archive) = Archive::read(call, volid) else {
        return;
    };
    row["ctime"] = json!(archive.time);
    if let Some(notes) = archive.notes {
        row["notes"] = json!(notes);
    }
    if archive.protected {
        row["protected"] = json!(1);
    }
}

/// The rights to a guest's backups on a storage.
pub(super) fn may_manage(call: &Context, storage: &str, owner: u32) -> Outcome {
    call.require_space(storage)?;
    call.require(&format!("/vms/{owner}"), &["VM.Backup"])
}

/// Refuses a volume that is no backup, or that the caller may not use.
pub(super) fn check_access(call: &Context, volid: &str, for_guest: Option<u32>) -> Outcome {
    if split_file_volid(volid).is_some_and(|(_, content, _)| content != "backup") {
        return die(format!(
            "unable to use volume {volid} - content type needs to be 'backup'"
        ));
    }
    check_volume_access(call, volid, for_guest)
}

async fn extract_config(call: Call) -> Outcome<String> {
    let volid = call.text("volume");
    check_access(&call, volid, None)?;
    if let Some((_, owner)) = subject(volid) {
        call.require(&format!("/vms/{owner}"), &["VM.Backup"])?;
    }
    let mut config = Archive::read(&call, volid)?.config;
    let notes = config.remove("description").unwrap_or_default();
    let comments = notes
        .lines()
        .map(|line| format!("#{}\n", line.replace('%', "%25").replace(':', "%3A")));
    Ok(comments
        .chain(
            config
                .iter()
                .map(|(key, value)| format!("{key}: {value}\n")),
        )
        .collect())
}

async fn start(call: Call) -> Outcome<String> {
    let other = call
        .params
        .iter()
        .find(|(key, _)| !MODELLED.contains(&key.as_str()));
    if let Some((key, _)) = other {
        return Err(Failure::not_modelled(&format!("vzdump's '{key}'")));
    }
    let Ok(vmid) = call.text("vmid").parse::<u32>() else {
        return Err(Failure::not_modelled("a backup of anything but one guest"));
    };
    // A guest on another node is skipped in silence.
    if call
        .sim
        .world()
        .guests
        .get(&vmid)
        .is_some_and(|guest| guest.node != call.node)
    {
        return Ok("OK".into());
    }
    call.require_space(storage(&call))?;
    if call.get("prune-backups").is_some() {
        call.require(
            &format!("/storage/{}", storage(&call)),
            &["Datastore.Allocate"],
        )?;
    }
    if backup_limit(&call) > 0 && call.get("remove") != Some("0") {
        return Err(Failure::not_modelled("pruning backups"));
    }
    call.fork("vzdump", vmid, async move |call, job| {
        if !call.sim.world().storage_on(&call.node, storage(&call))?.holds("backup") {
            return die(format!("could not get storage information for '{0}': can't use storage '{0}' for backups - wrong content type", storage(&call)));
        }
        call.require(&format!("/vms/{vmid}"), &["VM.Backup"])?;
        job.log(format!("INFO: Starting Backup of VM {vmid}"));
        back_up(&call, &job, vmid).await.or_else(|failure| {
            job.log(format!("ERROR: Backup of VM {vmid} failed - {}", failure.one_line()));
            die("job errors")
        })
    })
}

fn storage(call: &Context) -> &str {
    call.get("storage").unwrap_or("local")
}

/// How many backups the retention keeps; 0 for all.
fn backup_limit(call: &Context) -> usize {
    let world = call.sim.world();
    let own = world
        .objects
        .get("storage", storage(call))
        .and_then(|section| section.get("prune-backups"));
    let options = property::parse(call.get("prune-backups").or(own).unwrap_or_default(), "");
    let counts = options
        .iter()
        .filter_map(|(_, count)| count.parse::<usize>().ok());
    if options.flag("keep-all") {
        0
    } else {
        counts.sum()
    }
}

/// The guest's backups on the storage.
fn earlier(call: &Context, vmid: u32) -> Outcome<Vec<Archive>> {
    let listed = call
        .sim
        .files
        .list(&call.node, call.sim.world().storage(storage(call))?);
    let own = listed
        .iter()
        .filter(|file| subject(&file.volid).is_some_and(|(_, owner)| owner == vmid));
    Ok(own
        .filter_map(|file| Archive::read(call, &file.volid).ok())
        .collect())
}

/// A retention that may not prune is a limit.
fn check_room(call: &Context, vmid: u32) -> Outcome {
    let (limit, count) = (
        backup_limit(call),
        earlier(call, vmid)?
            .iter()
            .filter(|old| !old.protected)
            .count(),
    );
    if limit == 0 || count < limit || call.flag("protected") {
        return Ok(());
    }
    die(format!(
        "There is a max backup limit of {limit} enforced by the target storage or the vzdump parameters. \
         Either increase the limit or delete old backups."
    ))
}

fn contents(call: &Context, guest: &Guest) -> Archive {
    let mut config = guest.config.clone();
    config.retain(|key, _| !matches!(key, "lock" | "parent") && !key.starts_with("unused"));
    let saved = config
        .volumes()
        .filter(|(_, drive)| !drive.is_cdrom() && drive.options.get("backup") != Some("0"));
    let disks = saved.filter_map(|(key, drive)| {
        Some((
            key.to_owned(),
            call.sim.world().volume(&guest.node, &drive.file)?.size,
        ))
    });
    let notes = call.get("notes-template").map(|template| {
        let known = [
            ("guestname", guest.display_name()),
            ("vmid", guest.vmid.to_string()),
            ("node", guest.node.clone()),
        ];
        known
            .iter()
            .fold(template.to_owned(), |text, (name, value)| {
                text.replace(&format!("{{{{{name}}}}}"), value)
            })
    });
    Archive {
        format: FORMAT,
        disks: disks.collect(),
        config,
        files: guest.files.clone(),
        behaviour: guest.behaviour.clone(),
        time: unix_time(),
        notes,
        protected: call.flag("protected"),
    }
}

/// A name for the archive. Simulated backups can end within one second, so its time moves past the guest's last.
fn name(call: &Context, guest: &Guest, archive: &mut Archive) -> Outcome<String> {
    archive.time = earlier(call, guest.vmid)?
        .iter()
        .map(|old| old.time + 1)
        .fold(archive.time, u64::max);
    let (kind, container) = if guest.kind == GuestKind::Lxc {
        ("lxc", "tar")
    } else {
        ("qemu", "vma")
    };
    let suffix = match call.text("compress") {
        "zstd" => ".zst",
        "gzip" => ".gz",
        "lzo" | "1" => ".lzo",
        _ => "",
    };
    let time = jiff::Timestamp::from_second(archive.time as i64)
        .unwrap_or_default()
        .strftime("%Y_%m_%d-%H_%M_%S");
    Ok(format!(
        "{}:backup/vzdump-{kind}-{}-{time}.{container}{suffix}",
        storage(call),
        guest.vmid
    ))
}

async fn back_up(call: &Context, job: &Job, vmid: u32) -> Outcome {
    check_room(call, vmid)?;
    let held = job.lock_vm(vmid).await?;
    let guest = call.sim.world().guest(vmid)?.clone();
    guest.check_lock()?;
    call.sim.world().check_writable(&call.node, vmid)?;
    call.sim
        .world_mut()
        .guest_mut(vmid)?
        .config
        .set("lock", "backup");
    drop(held);
    let mut archive = contents(call, &guest);
    let copied = job
        .copy(archive.disks.values().sum(), storage(call), None)
        .await;
    call.sim.world_mut().guest_mut(vmid)?.config.remove("lock");
    if guest.running && call.get("mode") == Some("stop") {
        call.sim
            .world_mut()
            .boot(&call.sim.files, vmid, Some(std::time::Instant::now()))?;
    }
    copied?;
    let volid = name(call, &guest, &mut archive)?;
    let bytes = serde_json::to_vec(&archive).map_err(|error| Failure::died(error.to_string()))?;
    let path = call
        .sim
        .files
        .write(&call.sim.world(), &call.node, &volid, &bytes)?;
    job.log(format!(
        "INFO: creating vzdump archive '{}'",
        path.display()
    ));
    Ok(())
}
