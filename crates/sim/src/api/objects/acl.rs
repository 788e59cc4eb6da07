//! Roles, and the grants of them.

use serde_json::{Value, json};

use super::section::{PLAIN, Section, create, delete, index, sort_list, update};
use super::users::{GROUP, USER, no_such_token, plain_name};
use crate::api::call::{Call, Context};
use crate::api::route::{Permission, Table};
use crate::error::{Outcome, die, reject};
use crate::schema::{boolean, formatted, list, text};
use crate::world::property::split_list;
use crate::{AclEntry, Config};

pub(super) fn routes(table: &mut Table) {
    let (fields, modify) = (
        [formatted("roleid", plain_name).required(), text("privs")],
        &["Sys.Modify"],
    );
    table.add("GET /access/roles", |c| index(c, &ROLE));
    table.add("GET /access/roles/{roleid}", read_role);
    table
        .add("POST /access/roles", create_role)
        .needs("/access", modify)
        .params(&fields);
    table
        .add("PUT /access/roles/{roleid}", |c| update(c, &ROLE))
        .needs("/access", modify)
        .params(&fields)
        .params(&[boolean("append").requires("privs")]);
    table
        .add("DELETE /access/roles/{roleid}", |c| delete(c, &ROLE))
        .needs("/access", modify);
    table.add("GET /access/acl", grants);
    table
        .add("PUT /access/acl", grant)
        .permission(Permission::Custom(|call| {
            may_grant(call, call.text("path"))
        }))
        .params(&[
            text("path").required(),
            list("roles", plain_name).required(),
            text("users|groups|tokens"),
            boolean("delete|propagate"),
        ]);
}

fn is_built_in(role: &str) -> bool {
    role.starts_with("PVE") || matches!(role, "Administrator" | "NoAccess")
}

static ROLE: Section = Section {
    file: "roles",
    key: "roleid",
    has_digest: false,
    exists: "role '{}' already exists",
    missing: "role '{}' does not exist",
    failed: ["create role", "update role", "delete role"],
    load: |world, entries| {
        for (name, privileges) in &world.access.roles {
            let privileges = Vec::from_iter(privileges.iter().map(String::as_str)).join(",");
            entries
                .entry(name.clone())
                .or_default()
                .set("privs", privileges);
        }
    },
    show: |_, id, row| row["special"] = json!(u8::from(is_built_in(id))),
    store: store_role,
    ..PLAIN
};

fn store_role(call: &Context, id: &str, config: Option<&mut Config>) -> Outcome {
    let access = &mut call.sim.world_mut().access;
    if is_built_in(id) && access.roles.contains_key(id) {
        let verb = if config.is_some() {
            "modified"
        } else {
            "deleted"
        };
        return die(format!("auto-generated role '{id}' cannot be {verb}"));
    }
    let Some(config) = config else {
        access.roles.remove(id);
        access.acl.retain(|entry| entry.role != id);
        return Ok(());
    };
    let known = |name: &str| {
        access
            .roles
            .get("Administrator")
            .is_some_and(|all| all.contains(name))
    };
    if let Some(name) = split_list(call.text("privs")).find(|name| !known(name)) {
        return reject(
            "privs",
            format!("invalid format - invalid privilege '{name}'\n"),
        );
    }
    let held = access.roles.entry(id.to_owned()).or_default();
    held.retain(|_| call.flag("append"));
    held.extend(split_list(call.text("privs")).map(String::from));
    sort_list(config, "privs");
    Ok(())
}

async fn create_role(call: Call) -> Outcome {
    if call.sim.since(8, 0) && call.text("roleid").to_uppercase().starts_with("PVE") {
        return reject(
            "roleid",
            "cannot use role ID starting with the (case-insensitive) 'PVE' namespace",
        );
    }
    create(call, &ROLE).await
}

async fn read_role(call: Call) -> Outcome<Value> {
    let role = ROLE.find(&call, call.text("roleid"))?;
    Ok(split_list(role.get("privs").unwrap_or_default())
        .map(|name| (name, 1))
        .collect())
}

fn may_grant(call: &Context, path: &str) -> Outcome {
    let stand_ins = [
        ("/vms/", "VM.Allocate"),
        ("/storage/", "Datastore.Allocate"),
        ("/pool/", "Pool.Allocate"),
    ];
    let stand_in = stand_ins
        .iter()
        .filter(|(below, _)| path.starts_with(below))
        .map(|(_, name)| *name);
    call.require(
        path,
        &["Permissions.Modify"]
            .into_iter()
            .chain(stand_in)
            .collect::<Vec<_>>(),
    )
}

async fn grants(call: Call) -> Outcome<Vec<Value>> {
    let (world, audit) = (call.sim.world(), call.allows("/access", &["Sys.Audit"]));
    let rows = world.access.acl.iter().filter(|entry| audit || may_grant(&call, &entry.path).is_ok()).map(|entry| {
        let (kind, name) = match entry.to.strip_prefix('@') {
            Some(group) => ("group", group),
            None => (if entry.to.contains('!') { "token" } else { "user" }, entry.to.as_str()),
        };
        let propagate = u8::from(entry.propagate);
        json!({ "path": entry.path, "type": kind, "ugid": name, "roleid": entry.role, "propagate": propagate })
    });
    Ok(call.sim.shuffled(rows.collect()))
}

async fn grant(call: Call) -> Outcome {
    let parts: Vec<_> = call
        .text("path")
        .split('/')
        .filter(|part| !part.is_empty())
        .collect();
    let path = format!("/{}", parts.join("/"));
    let areas = [
        "access", "nodes", "pool", "sdn", "storage", "vms", "mapping",
    ];
    if !call.flag("delete") && parts.first().is_some_and(|area| !areas.contains(area)) {
        return reject("path", format!("invalid ACL path '{}'", call.text("path")));
    }
    let subjects =
        subjects(&call, &path).map_err(|failure| failure.after("ACL update failed: "))?;
    if subjects.is_empty() {
        return reject("users", "either 'users', 'groups' or 'tokens' is required.");
    }
    let acl = &mut call.sim.world_mut().access.acl;
    // Grants to root are never written to the file.
    for to in subjects.iter().filter(|to| *to != "root@pam") {
        for role in split_list(call.text("roles")) {
            acl.retain(|entry| (&entry.path, &entry.to, entry.role.as_str()) != (&path, to, role));
            let propagate = call.get("propagate") != Some("0");
            let entry = AclEntry {
                path: path.clone(),
                to: to.clone(),
                role: role.to_owned(),
                propagate,
            };
            acl.extend((!call.flag("delete")).then_some(entry));
        }
    }
    Ok(())
}

/// Checks everything that a grant names, and returns whom it is for.
fn subjects(call: &Context, path: &str) -> Outcome<Vec<String>> {
    call.sim.world().check_quorum()?;
    for role in split_list(call.text("roles")) {
        let privileges = ROLE.find(call, role)?;
        let held = split_list(privileges.get("privs").unwrap_or_default())
            .all(|name| call.allows(path, &[name]));
        if !call.allows(path, &["Permissions.Modify"]) && (!held || role == "NoAccess") {
            return die(format!(
                "Cannot add role '{role}' - requires 'Permissions.Modify' or superset of privileges."
            ));
        }
    }
    let mut subjects = Vec::new();
    for group in split_list(call.text("groups")) {
        subjects.push(GROUP.find(call, group).map(|_| format!("@{group}"))?);
    }
    for user in split_list(call.text("users")) {
        USER.find(call, user)
            .or_else(|_| die(format!("user '{user}' does not exist")))?;
        subjects.push(user.to_owned());
    }
    for token in split_list(call.text("tokens")) {
        call.sim
            .world()
            .access
            .token(token)
            .ok_or_else(|| no_such_token(token))?;
        subjects.push(token.to_owned());
    }
    Ok(subjects)
}
