//! Logging in, and asking what a login may do.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::auth;
use super::call::Call;
use super::route::{Permission, Table};
use crate::error::{Failure, Outcome};
use crate::schema::{boolean, text};
use crate::world::{Caller, unix_time};

pub(super) fn routes(table: &mut Table) {
    table
        .add("POST /access/ticket", log_in)
        .permission(Permission::World)
        .params(&[
            text("username").required().max_length(64),
            text("password").required(),
            text("realm|otp|tfa-challenge"),
            text("path").requires("privs"),
            text("privs").requires("path"),
            boolean("new-format"),
        ]);
    table
        .add("GET /access/permissions", permissions)
        .params(&[text("path|userid")]);
}

async fn log_in(call: Call) -> Outcome<Value> {
    if call.get("path").is_some() {
        return Err(Failure::not_modelled("checking privileges at login"));
    }
    let (sim, password) = (&call.sim, call.text("password"));
    let name = match call.get("realm") {
        Some(realm) if !call.text("username").contains('@') => {
            format!("{}@{realm}", call.text("username"))
        }
        _ => call.text("username").to_owned(),
    };
    let failed = || Failure::new(401, "authentication failure\n");
    let user = sim
        .world()
        .access
        .users
        .get(&name)
        .cloned()
        .ok_or_else(failed)?;
    let half = format!("!tfa!{name}");
    let complete = match (call.get("tfa-challenge"), user.totp_code.as_deref()) {
        (Some(challenge), code) => {
            let right = code.is_some() && password.strip_prefix("totp:") == code;
            (right && auth::ticket_subject(sim, challenge) == Some(&half))
                .then_some(true)
                .ok_or_else(failed)?
        }
        _ if auth::ticket_subject(sim, password) == Some(&name) => true,
        _ if user.password.as_deref() != Some(password) => return Err(failed()),
        (None, Some(_)) if !sim.since(8, 0) && !call.flag("new-format") => return Err(failed()),
        (None, code) => code.is_none(),
    };
    let mut reply = json!({
        "username": name,
        "ticket": auth::ticket(sim, if complete { &name } else { &half }),
        "CSRFPreventionToken": auth::csrf_token(sim, &name, &format!("{:08X}", unix_time())),
    });
    if complete {
        reply["cap"] = capabilities(&call, &Caller::parse(&name));
    } else {
        reply["NeedTFA"] = json!(1);
    }
    if sim.world().nodes.len() > 1 {
        reply["clustername"] = json!(sim.world().name);
    }
    Ok(reply)
}

/// What the web interface uses to decide which buttons to show.
fn capabilities(call: &Call, user: &Caller) -> Value {
    let areas: [(&str, &str, &[&str]); 7] = [
        ("vms", "/vms", &["VM.", "Permissions."]),
        ("storage", "/storage", &["Datastore.", "Permissions."]),
        ("nodes", "/nodes", &["Sys.", "Permissions."]),
        ("sdn", "/sdn", &["SDN.", "Permissions."]),
        ("mapping", "/mapping", &["Mapping.", "Permissions."]),
        ("access", "/access", &["User.", "Group.", "Permissions."]),
        ("dc", "/", &["Sys.Audit", "Sys.Modify", "SDN."]),
    ];
    let area = |(name, path, prefixes): (&str, &str, &[&str])| {
        let mut held = call.sim.world().privileges_at(user, path);
        held.retain(|privilege, _| prefixes.iter().any(|prefix| privilege.starts_with(prefix)));
        (
            name.to_owned(),
            held.into_keys()
                .map(|privilege| (privilege, 1))
                .collect::<Value>(),
        )
    };
    areas.into_iter().map(area).collect()
}

async fn permissions(call: Call) -> Outcome<Map<String, Value>> {
    let subject = call
        .get("userid")
        .map_or_else(|| call.caller.clone(), Caller::parse);
    let own_token = call.caller.token.is_none() && subject.user == call.caller.user;
    if subject != call.caller && !own_token {
        call.require("/access", &["Sys.Audit"])?;
    }
    let world = call.sim.world();
    let at = |path: &str| (path.to_owned(), json!(world.privileges_at(&subject, path)));
    if let Some(path) = call.get("path") {
        return Ok(Map::from_iter([at(path)]));
    }
    let usual = [
        "/",
        "/access",
        "/access/groups",
        "/nodes",
        "/pool",
        "/sdn",
        "/storage",
        "/vms",
    ];
    let mut paths: BTreeSet<String> = usual.map(String::from).into();
    for entry in &world.access.acl {
        let ancestors = std::path::Path::new(&entry.path).ancestors();
        paths.extend(ancestors.map(|path| path.to_string_lossy().into_owned()));
    }
    paths.extend(
        world
            .guests
            .values()
            .filter(|guest| guest.pool.is_some())
            .map(|guest| format!("/vms/{}", guest.vmid)),
    );
    paths.extend(
        world
            .pools
            .values()
            .flat_map(|pool| &pool.storages)
            .map(|storage| format!("/storage/{storage}")),
    );
    Ok(paths
        .iter()
        .map(|path| at(path))
        .filter(|(_, held)| *held != json!({}))
        .collect())
}
