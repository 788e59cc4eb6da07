//! Resource pools.

use serde_json::Value;

use super::call::{Call, Context};
use super::route::Table;
use super::{cluster, storage};
use crate::PoolSpec;
use crate::error::{Failure, Outcome, die};
use crate::schema::{boolean, formats, formatted, list, one_of, text};
use crate::world::World;
use crate::world::property::split_list;

pub(super) fn routes(table: &mut Table) {
    let (path, allocate) = ("/pool/{poolid}", &["Pool.Allocate"]);
    let (id, kind) = (
        formatted("poolid", formats::pool_id),
        one_of("type", "qemu|lxc|storage"),
    );
    let changes = [
        id.required(),
        text("comment"),
        list("vms", formats::vmid),
        list("storage", formats::storage_id),
        boolean("delete"),
        boolean("allow-move").since(8, 1),
    ];
    table
        .add("GET /pools", index)
        .params(&[id.since(8, 1), kind.requires("poolid").since(8, 1)]);
    table
        .add("POST /pools", create)
        .needs(path, allocate)
        .params(&[id.required(), text("comment")]);
    table
        .add("PUT /pools", update)
        .needs(path, allocate)
        .params(&changes)
        .since(8, 1);
    table
        .add("DELETE /pools", delete)
        .needs(path, allocate)
        .params(&[id.required()])
        .since(8, 1);
    table
        .add("GET /pools/{poolid}", read)
        .needs(path, &["Pool.Audit"])
        .params(&[kind]);
    table
        .add("PUT /pools/{poolid}", update)
        .needs(path, allocate)
        .params(&changes);
    table
        .add("DELETE /pools/{poolid}", delete)
        .needs(path, allocate);
}

fn find<'a>(world: &'a World, name: &str) -> Outcome<&'a PoolSpec> {
    world
        .pools
        .get(name)
        .ok_or_else(|| Failure::died(format!("pool '{name}' does not exist")))
}

fn row(name: &str, pool: &PoolSpec) -> Value {
    let comment = pool.comment.as_deref().map(|comment| ("comment", comment));
    [("poolid", name)].into_iter().chain(comment).collect()
}

async fn index(call: Call) -> Outcome<Vec<Value>> {
    if let Some(name) = call.get("poolid") {
        call.require(&format!("/pool/{name}"), &["Pool.Audit"])?;
        return Ok(vec![read(call).await?]);
    }
    let world = call.sim.world();
    let visible = world
        .pools
        .iter()
        .filter(|(name, _)| call.allows(&format!("/pool/{name}"), &["Pool.Audit"]));
    Ok(visible.map(|(name, pool)| row(name, pool)).collect())
}

async fn read(call: Call) -> Outcome<Value> {
    let (world, name) = (call.sim.world_mut(), call.text("poolid"));
    let pool = find(&world, name)?;
    let guests = world
        .guests
        .values()
        .filter(|guest| guest.pool.as_deref() == Some(name));
    let guests =
        guests.filter_map(|guest| serde_json::from_str(&cluster::guest_row(&world, guest)).ok());
    let storages = pool
        .storages
        .iter()
        .filter_map(|name| world.storages.get(name));
    let members =
        guests.chain(storages.map(|spec| storage::resource_row(&world, &call.node, spec)));
    let mut row = row(name, pool);
    row["members"] = members
        .filter(|member| call.get("type").is_none_or(|kind| member["type"] == kind))
        .collect();
    Ok(row)
}

/// Changes `user.cfg`, whose lock puts its own words before any error.
fn edit(call: &Context, action: &str, change: fn(&Context, &str) -> Outcome) -> Outcome {
    let outcome = if call.sim.world().is_quorate() {
        Ok(())
    } else {
        die("cfs-lock 'file-user_cfg' error: no quorum!")
    };
    outcome
        .and_then(|()| change(call, call.text("poolid")))
        .map_err(|e| e.after(&format!("{action} failed: ")))
}

async fn create(call: Call) -> Outcome {
    edit(&call, "create pool", |call, name| {
        let mut world = call.sim.world_mut();
        if world.pools.contains_key(name) {
            return die(format!("pool '{name}' already exists"));
        }
        if let Some((parent, _)) = name
            .rsplit_once('/')
            .filter(|(parent, _)| !world.pools.contains_key(*parent))
        {
            return die(format!("parent '{parent}' of pool '{name}' does not exist"));
        }
        if name.contains('/') && !call.sim.since(8, 1) {
            return die(format!("pool name '{name}' contains invalid characters"));
        }
        let comment = call
            .get("comment")
            .filter(|comment| !comment.is_empty())
            .map(String::from);
        world.pools.insert(
            name.to_owned(),
            PoolSpec {
                comment,
                storages: Vec::new(),
            },
        );
        Ok(())
    })
}

async fn update(call: Call) -> Outcome {
    edit(&call, "update pools", |call, name| {
        let removing = call.flag("delete");
        let mut pool = find(&call.sim.world(), name)?.clone();
        let vmids: Vec<u32> = split_list(call.text("vms"))
            .filter_map(|vmid| vmid.parse().ok())
            .collect();
        for vmid in &vmids {
            call.require(
                &format!("/vms/{vmid}"),
                &["Permissions.Modify", "VM.Allocate"],
            )?;
            match (call.sim.world().guest(*vmid)?.pool.as_deref(), removing) {
                (current, true) if current != Some(name) => {
                    return die(format!("VM {vmid} is not a pool member"));
                }
                (Some(current), false) if current == name => {
                    return die(format!("VM {vmid} is already a pool member"));
                }
                (Some(current), false) if !call.flag("allow-move") => {
                    return die(format!(
                        "VM {vmid} belongs already to pool '{current}' and 'allow-move' is not set"
                    ));
                }
                _ => {}
            }
        }
        for storage in split_list(call.text("storage")) {
            call.require(
                &format!("/storage/{storage}"),
                &["Permissions.Modify", "Datastore.Allocate"],
            )?;
            match (
                pool.storages.iter().any(|member| member == storage),
                removing,
            ) {
                (false, true) => return die(format!("Storage '{storage}' is not a pool member")),
                (true, false) => {
                    return die(format!("Storage '{storage}' is already a pool member"));
                }
                (true, true) => pool.storages.retain(|member| member != storage),
                (false, false) => pool.storages.push(storage.to_owned()),
            }
        }
        if let Some(comment) = call.get("comment") {
            pool.comment = (!comment.is_empty()).then(|| comment.to_owned());
        }
        let mut world = call.sim.world_mut();
        world.pools.insert(name.to_owned(), pool);
        for vmid in vmids {
            world.guest_mut(vmid)?.pool = (!removing).then(|| name.to_owned());
        }
        Ok(())
    })
}

async fn delete(call: Call) -> Outcome {
    edit(&call, "delete pool", |call, name| {
        let mut world = call.sim.world_mut();
        let storage = find(&world, name)?
            .storages
            .first()
            .map(|storage| format!("storage '{storage}'"));
        let child = world
            .pools
            .keys()
            .find(|pool| pool.starts_with(&format!("{name}/")));
        let guest = world
            .guests
            .values()
            .find(|guest| guest.pool.as_deref() == Some(name));
        let member = child
            .map(|pool| format!("pool '{pool}'"))
            .or(guest.map(|guest| format!("VM {}", guest.vmid)));
        if let Some(member) = member.or(storage) {
            return die(format!("pool '{name}' is not empty (contains {member})"));
        }
        world.pools.remove(name);
        world
            .access
            .acl
            .retain(|entry| entry.path != format!("/pool/{name}"));
        Ok(())
    })
}
