//! Storage status and content.

use serde_json::{Value, json};

use super::backup;
use super::call::{Call, Context};
use super::route::Table;
use crate::error::{Failure, Outcome, die};
use crate::schema::{boolean, formats, formatted, int, list, vmid};
use crate::world::property::split_list;
use crate::world::{Files, World, split_file_volid, storage_of, volume_owner};
use crate::{GuestKind, StorageSpec, Volume};

const SEE: &[&str] = &["Datastore.Audit", "Datastore.AllocateSpace"];

pub(super) fn routes(table: &mut Table) {
    let path = "/storage/{storage}";
    table
        .add("GET /nodes/{node}/storage", on_node)
        .protected()
        .params(&[
            formatted("storage", formats::storage_id),
            list("content", formats::content),
            formatted("target", formats::node),
            boolean("enabled|format"),
        ]);
    table
        .add("GET /nodes/{node}/storage/{storage}/status", status)
        .needs(path, SEE)
        .protected();
    table
        .add("GET /nodes/{node}/storage/{storage}/content", content)
        .needs(path, SEE)
        .protected()
        .params(&[formatted("content", formats::content), vmid("vmid")]);
    table
        .add(
            "GET /nodes/{node}/storage/{storage}/content/{volume}",
            attributes,
        )
        .protected();
    table
        .add(
            "DELETE /nodes/{node}/storage/{storage}/content/{volume}",
            delete,
        )
        .params(&[int("delay").range(1, 30)]);
}

/// Whether the caller may use a volume, for the guest `vmid` if there is one.
pub(super) fn check_volume_access(call: &Context, volid: &str, vmid: Option<u32>) -> Outcome {
    let Some(storage) = storage_of(volid) else {
        return if call.caller.is_root() {
            Ok(())
        } else {
            die("Only root can pass arbitrary filesystem paths.")
        };
    };
    call.sim.world().storage(storage)?;
    let path = format!("/storage/{storage}");
    match (
        split_file_volid(volid).map(|(_, content, _)| content),
        volume_owner(volid),
    ) {
        (None, None) => die(format!(
            "unable to parse volume name '{}'",
            volid.split_once(':').unwrap_or_default().1
        )),
        _ if call.allows(&path, &["Datastore.Allocate"]) => Ok(()),
        (Some("iso" | "vztmpl" | "import"), _) => {
            call.require(&path, &["Datastore.AllocateSpace", "Datastore.Audit"])
        }
        (None, owner) if owner == vmid => Ok(()),
        (None, Some(owner)) => {
            call.require(&path, &["Datastore.Audit"])?;
            call.require(&format!("/vms/{owner}"), &["VM.Config.Disk"])
        }
        (Some(_), _) => match backup::subject(volid) {
            Some((_, owner)) if Some(owner) == vmid => Ok(()),
            Some((_, owner)) => backup::may_manage(call, storage, owner),
            None => die(format!("missing privileges to access {volid}")),
        },
    }
}

fn is_visible(call: &Context, spec: &StorageSpec) -> bool {
    call.allows(&format!("/storage/{}", spec.name), SEE)
}

/// A storage's row in `/cluster/resources`.
pub(super) fn resource_row(world: &World, node: &str, spec: &StorageSpec) -> Value {
    let mut row = json!({
        "id": format!("storage/{node}/{}", spec.name), "type": "storage", "storage": spec.name, "node": node,
        "plugintype": spec.kind, "content": spec.content.join(","), "shared": u8::from(spec.is_shared()),
        "status": "unknown",
    });
    if world.is_online(node) && spec.is_active_on(node) {
        row["status"] = json!("available");
        (row["maxdisk"], row["disk"]) = (
            json!(spec.size_gib << 30),
            json!(world.used_bytes(node, spec)),
        );
    }
    row
}

fn usage(call: &Context, spec: &StorageSpec) -> Value {
    let enabled = !spec.disabled && spec.is_on(&call.node);
    let active = spec.is_active_on(&call.node);
    let (total, used) = if active {
        (
            spec.size_gib << 30,
            call.sim.world().used_bytes(&call.node, spec),
        )
    } else {
        (0, 0)
    };
    json!({
        "type": spec.kind, "content": call.sim.shuffled(spec.content.clone()).join(","),
        "shared": u8::from(spec.is_shared()), "enabled": u8::from(enabled), "active": u8::from(active),
        "total": total, "used": used, "avail": total - used,
    })
}

async fn on_node(call: Call) -> Outcome<Vec<Value>> {
    if call.flag("format") {
        return Err(Failure::not_modelled("listing a storage's formats"));
    }
    let world = call.sim.world();
    let target = call.get("target").filter(|target| *target != call.node);
    let wanted = |spec: &&StorageSpec| {
        is_visible(&call, spec)
            && call.get("storage").is_none_or(|name| name == spec.name)
            && call
                .get("content")
                .is_none_or(|list| split_list(list).any(|content| spec.holds(content)))
            && target.is_none_or(|target| spec.is_shared() && spec.is_on(target))
            && !(call.flag("enabled") && (spec.disabled || !spec.is_on(&call.node)))
    };
    let rows = world.storages.values().filter(wanted).map(|spec| {
        let mut row = usage(&call, spec);
        row["storage"] = json!(spec.name);
        if let (Some(used), Some(total @ 1..)) = (row["used"].as_u64(), row["total"].as_u64()) {
            row["used_fraction"] = json!(used as f64 / total as f64);
        }
        row
    });
    Ok(call.sim.shuffled(rows.collect()))
}

async fn status(call: Call) -> Outcome<Value> {
    Ok(usage(
        &call,
        call.sim
            .world()
            .storage_on(&call.node, call.text("storage"))?,
    ))
}

fn file_format<'a>(content: &str, volid: &'a str) -> &'a str {
    match (content, volid.rsplit('.').next().unwrap_or_default()) {
        ("snippets", _) => "snippet",
        ("iso", _) => "iso",
        ("vztmpl", "gz") => "tgz",
        ("vztmpl", "xz") => "txz",
        ("vztmpl", "zst") => "tzst",
        (_, extension) => extension,
    }
}

fn volume_row(world: &World, spec: &StorageSpec, volume: &Volume) -> Value {
    let in_container = world
        .guests
        .get(&volume.owner)
        .is_some_and(|guest| guest.kind == GuestKind::Lxc);
    let mut row = json!({
        "volid": volume.volid, "content": if in_container { "rootdir" } else { "images" }, "vmid": volume.owner,
        "format": volume.format, "size": volume.size, "ctime": volume.created,
    });
    if spec.has_files() {
        let parent = volume
            .base
            .as_ref()
            .and_then(|base| base.split_once(':'))
            .map(|(_, name)| format!("../{name}"));
        (row["parent"], row["used"]) = (json!(parent), json!(volume.size / 10));
    }
    row
}

async fn content(call: Call) -> Outcome<Vec<Value>> {
    let world = call.sim.world();
    let spec = world.storage_on(&call.node, call.text("storage"))?;
    let (kind, owner) = (call.get("content"), call.get("vmid").map(|_| call.vmid()));
    let mut rows = Vec::new();
    if kind.is_none_or(|kind| matches!(kind, "images" | "rootdir")) {
        let volumes = world.volumes_on(&call.node, spec, "").into_iter();
        let owned = volumes.filter(|volume| owner.is_none_or(|owner| owner == volume.owner));
        rows.extend(owned.map(|volume| volume_row(&world, spec, volume)));
    }
    for file in call.sim.files.list(&call.node, spec).into_iter() {
        // A backup counts as a guest's if the id is anywhere in its name (pve-storage, `get_subdir_files`).
        let name = file.volid.rsplit('/').next().unwrap_or_default();
        if let Some(owner) = owner
            && !(file.content == "backup" && name.contains(&format!("-{owner}-")))
        {
            continue;
        }
        let mut row = json!({
            "volid": file.volid, "content": file.content, "format": file_format(file.content, &file.volid),
            "size": file.size, "ctime": file.modified,
        });
        backup::describe(&call, &file.volid, &mut row);
        rows.push(row);
    }
    rows.retain(|row| {
        let (content, volid) = (
            row["content"].as_str().unwrap_or_default(),
            row["volid"].as_str().unwrap_or_default(),
        );
        spec.holds(content)
            && kind.is_none_or(|kind| kind == content)
            && check_volume_access(&call, volid, None).is_ok()
    });
    Ok(rows)
}

/// The volume in the path, which may come with its storage or without.
fn volume_id(call: &Context) -> Outcome<String> {
    let (storage, volume) = (call.text("storage"), call.text("volume"));
    call.sim.world().storage_on(&call.node, storage)?;
    match storage_of(volume) {
        None => Ok(format!("{storage}:{volume}")),
        Some(named) if named == storage => Ok(volume.to_owned()),
        Some(named) => Err(Failure::parameter(
            "volume",
            format!("storage ID mismatch ({named} != {storage})"),
        )),
    }
}

async fn attributes(call: Call) -> Outcome<Value> {
    let volid = volume_id(&call)?;
    check_volume_access(&call, &volid, None)?;
    let (world, files) = (call.sim.world(), &call.sim.files);
    let spec = world.storage_holding(&volid)?;
    let found = match split_file_volid(&volid) {
        Some((_, content, name)) => {
            let size = files
                .locate(&world, &call.node, &volid)?
                .metadata()
                .ok()
                .map(|meta| meta.len());
            size.map(|size| (files.reported_file(spec, content, name), size, "raw"))
        }
        None => world.volume(&call.node, &volid).map(|volume| {
            let name = volid.rsplit([':', '/']).next().unwrap_or_default();
            let path = if spec.has_files() {
                files.reported_file(spec, "images", &format!("{}/{name}", volume.owner))
            } else {
                format!("/dev/{}/{name}", spec.name)
            };
            (path, volume.size, volume.format.as_str())
        }),
    };
    match found {
        Some((path, size @ 1.., format)) => {
            Ok(json!({ "path": path, "size": size, "used": size, "format": format }))
        }
        _ => die(format!("volume_size_info on '{volid}' failed - no format")),
    }
}

async fn delete(call: Call) -> Outcome<Option<String>> {
    let (volid, storage) = (volume_id(&call)?, call.text("storage"));
    let backed_up = backup::subject(&volid).map(|(_, owner)| owner);
    match backed_up {
        Some(owner) => backup::may_manage(&call, storage, owner)?,
        None => call.require(&format!("/storage/{storage}"), &["Datastore.Allocate"])?,
    }
    check_volume_access(&call, &volid, None)?;
    let id = backed_up
        .or(volume_owner(&volid))
        .map_or_else(|| storage.to_owned(), |owner| format!("{owner}@{storage}"));
    let upid = call.fork("imgdel", id, async move |call, job| {
        job.work(0.0).await?;
        if backed_up.is_some()
            && backup::Archive::read(&call, &volid).is_ok_and(|archive| archive.protected)
        {
            return die(format!("cannot remove protected volume '{volid}'"));
        }
        if split_file_volid(&volid).is_some() {
            let path = call
                .sim
                .files
                .locate(&call.sim.world(), &call.node, &volid)?;
            if path.exists() {
                Files::remove(&path)?;
            }
        } else {
            call.sim.world().existing_volume(&call.node, &volid)?;
            job.free(&volid).await?;
        }
        job.log(format!("Removed volume '{volid}'"));
        Ok(())
    })?;
    call.wait_briefly(upid, "delay", "").await
}
