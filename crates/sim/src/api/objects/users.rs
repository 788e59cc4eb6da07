//! Users, their API tokens, and groups.

use serde_json::{Value, json};

use super::section::{DELETE, PLAIN, Section, create, delete, index, read, sort_list, update};
use crate::api::call::{Call, Context};
use crate::api::route::{Permission, Table};
use crate::error::{Failure, Outcome, die, reject};
use crate::schema::{boolean, formats, formatted, int, list, pattern, text};
use crate::world::property::{self, split_list};
use crate::world::{Entries, World};
use crate::{Config, TokenSpec};

const GROUPS: &str = "/access/groups";
const SEE_USERS: &[&str] = &["User.Modify", "Sys.Audit"];

pub(super) fn routes(table: &mut Table) {
    let fields = [
        pattern("userid", r"[^\s:/]+@[A-Za-z][A-Za-z0-9._-]+")
            .required()
            .max_length(64),
        text("comment|email|firstname|lastname|keys"),
        boolean("enable"),
        int("expire").min(0),
        list("groups", plain_name),
    ];
    table
        .add("GET /access/users", |c| index(c, &USER))
        .params(&[boolean("enabled|full")]);
    table
        .add("GET /access/users/{userid}", read_user)
        .needs(GROUPS, SEE_USERS);
    table
        .add("POST /access/users", |c| create(c, &USER))
        .permission(Permission::Custom(may_allocate))
        .params(&fields)
        .params(&[text("password").max_length(64)]);
    table
        .add("PUT /access/users/{userid}", |c| update(c, &USER))
        .needs(GROUPS, &["User.Modify"])
        .params(&fields)
        .params(&[boolean("append").requires("groups")]);
    table
        .add("DELETE /access/users/{userid}", |c| delete(c, &USER))
        .permission(Permission::Custom(may_allocate));

    table.add("PUT /access/password", change_password).params(&[
        text("userid").required(),
        text("password").required(),
        text("confirmation-password").since(8, 2),
    ]);

    let own = || Permission::Custom(may_manage_tokens);
    let fields = [
        pattern("tokenid", "[A-Za-z][A-Za-z0-9._-]+"),
        text("comment"),
        int("expire").min(0),
        boolean("privsep"),
    ];
    table
        .add("GET /access/users/{userid}/token", |c| async move {
            tokens(&c, c.text("userid"))
        })
        .permission(own());
    table
        .add(
            "GET /access/users/{userid}/token/{tokenid}",
            |c| async move { token(&c) },
        )
        .permission(own());
    table
        .add("POST /access/users/{userid}/token/{tokenid}", create_token)
        .permission(own())
        .params(&fields);
    table
        .add("PUT /access/users/{userid}/token/{tokenid}", update_token)
        .permission(own())
        .params(&fields)
        .params(&[DELETE.since(9, 0), boolean("regenerate").since(9, 2)]);
    table
        .add(
            "DELETE /access/users/{userid}/token/{tokenid}",
            delete_token,
        )
        .permission(own());

    let (fields, allocate) = (
        [formatted("groupid", plain_name).required(), text("comment")],
        &["Group.Allocate"],
    );
    table.add("GET /access/groups", |c| index(c, &GROUP));
    table
        .add("GET /access/groups/{groupid}", read_group)
        .needs(GROUPS, &["Sys.Audit", "Group.Allocate"]);
    table
        .add("POST /access/groups", |c| create(c, &GROUP))
        .needs(GROUPS, allocate)
        .params(&fields);
    table
        .add("PUT /access/groups/{groupid}", |c| update(c, &GROUP))
        .needs(GROUPS, allocate)
        .params(&fields);
    table
        .add("DELETE /access/groups/{groupid}", |c| delete(c, &GROUP))
        .needs(GROUPS, allocate);
}

pub(super) fn plain_name(text: &str) -> Result<(), String> {
    if formats::made_of(text, "._-") {
        Ok(())
    } else {
        Err(format!("name '{text}' contains invalid characters"))
    }
}

fn realm(user: &str) -> &str {
    user.rsplit('@').next().unwrap_or_default()
}

fn may_allocate(call: &Context) -> Outcome {
    call.require(
        &format!("/access/realm/{}", realm(call.text("userid"))),
        &["Realm.AllocateUser"],
    )?;
    call.require(GROUPS, &["User.Modify"])
}

/// A token is not its user, so it may not manage its siblings by that right.
fn may_manage_tokens(call: &Context) -> Outcome {
    let (caller, user) = (call.caller.to_string(), call.text("userid"));
    if caller == user {
        Ok(())
    } else if caller != "root@pam" && !call.sim.world().access.users.contains_key(user) {
        // The permission check comes first, and no right covers a user who does not exist.
        Err(Failure::forbidden(""))
    } else {
        call.require(GROUPS, &["User.Modify"])
    }
}

pub(super) static USER: Section = Section {
    file: "users",
    key: "userid",
    numbers: "enable expire",
    has_digest: false,
    exists: "user '{}' already exists",
    missing: "no such user ('{}')",
    failed: ["create user", "update user", "delete user"],
    load: |world, entries| {
        for (name, user) in &world.access.users {
            let config = entries.entry(name.clone()).or_default();
            config.set("groups", user.groups.join(","));
            for (key, usual) in [("enable", "1"), ("expire", "0")] {
                if !config.has(key) {
                    config.set(key, usual);
                }
            }
        }
    },
    visible: |call, id, user| {
        (id == call.caller.user || call.allows(GROUPS, SEE_USERS))
            && call
                .get("enabled")
                .is_none_or(|enabled| user.get("enable") == Some(enabled))
    },
    show: |call, id, row| {
        row["realm-type"] = json!(realm(id));
        if call.flag("full") {
            row["tokens"] = json!(tokens(call, id).ok().filter(|tokens| !tokens.is_empty()));
        } else if let Some(row) = row.as_object_mut() {
            row.remove("groups");
        }
    },
    store: store_user,
    ..PLAIN
};

fn store_user(call: &Context, id: &str, config: Option<&mut Config>) -> Outcome {
    let mut world = call.sim.world_mut();
    // A group that only the cluster file's users name must outlive its last member.
    let groups = GROUP.entries(&world);
    world.objects.file(GROUP.file).clone_from(&groups);
    let Some(config) = config else {
        let of_user = |name: &str| name.split('!').next() == Some(id);
        world.access.users.remove(id);
        world.access.acl.retain(|entry| !of_user(&entry.to));
        world
            .objects
            .file("tokens")
            .retain(|token, _| !of_user(token));
        return Ok(());
    };
    sort_list(config, "groups");
    let listed = config.remove("groups").unwrap_or_default();
    if let Some(group) = split_list(&listed).find(|group| !groups.contains_key(*group)) {
        return die(format!("no such group '{group}'"));
    }
    let password = config.remove("password");
    let shortest = if call.sim.since(8, 3) { 8 } else { 5 };
    if password
        .as_ref()
        .is_some_and(|password| password.len() < shortest)
    {
        return reject(
            "password",
            format!("value must be at least {shortest} characters long"),
        );
    }
    let user = world.access.users.entry(id.to_owned()).or_default();
    user.password = password.or(user.password.take());
    user.groups
        .retain(|group| call.flag("append") && !split_list(&listed).any(|new| new == group));
    user.groups.extend(split_list(&listed).map(String::from));
    config.set("groups", user.groups.join(","));
    Ok(())
}

async fn change_password(call: Call) -> Outcome {
    if call.caller.token.is_some() {
        return Err(Failure::forbidden(
            "URI '/access/password' not available with API token, need proper ticket.",
        ));
    }
    if !call.caller.is_root() {
        return Err(Failure::not_modelled(
            "a change of password by anyone but root",
        ));
    }
    let id = call.text("userid");
    USER.find(&call, id)?;
    let mut world = call.sim.world_mut();
    world.check_quorum()?;
    world
        .access
        .users
        .entry(id.to_owned())
        .or_default()
        .password = Some(call.text("password").to_owned());
    Ok(())
}

async fn read_user(call: Call) -> Outcome<Value> {
    let id = call.text("userid");
    let mut row = super::section::typed(&USER.find(&call, id)?, USER.numbers);
    row["groups"] = json!(
        call.sim
            .world()
            .access
            .users
            .get(id)
            .map(|user| &user.groups)
    );
    let named = tokens(&call, id)?.into_iter().map(|token| {
        (
            token["tokenid"].as_str().unwrap_or_default().to_owned(),
            token,
        )
    });
    row["tokens"] =
        json!(Some(named.collect::<serde_json::Map<_, _>>()).filter(|tokens| !tokens.is_empty()));
    Ok(row)
}

fn token_row(world: &World, id: &str, spec: &TokenSpec) -> Value {
    let mut row = json!({ "privsep": u8::from(spec.privsep), "expire": spec.expire });
    if let Some(comment) = world
        .objects
        .get("tokens", id)
        .and_then(|token| token.get("comment"))
    {
        row["comment"] = json!(comment);
    }
    row
}

fn tokens(call: &Context, user: &str) -> Outcome<Vec<Value>> {
    USER.find(call, user)?;
    let world = call.sim.world();
    let rows = world
        .access
        .users
        .get(user)
        .into_iter()
        .flat_map(|user| &user.tokens)
        .map(|(name, spec)| {
            let mut row = token_row(&world, &format!("{user}!{name}"), spec);
            row["tokenid"] = json!(name);
            row
        });
    Ok(rows.collect())
}

fn token_id(call: &Context) -> String {
    format!("{}!{}", call.text("userid"), call.text("tokenid"))
}

pub(super) fn no_such_token(id: &str) -> Failure {
    let (user, name) = id.split_once('!').unwrap_or_default();
    Failure::died(format!("no such token '{name}' for user '{user}'"))
}

fn token(call: &Context) -> Outcome<Value> {
    let (world, id) = (call.sim.world(), token_id(call));
    world
        .access
        .token(&id)
        .map(|spec| token_row(&world, &id, spec))
        .ok_or_else(|| no_such_token(&id))
}

fn store_token(call: &Context, secret: Option<String>) -> Outcome {
    let mut world = call.sim.world_mut();
    world.check_quorum()?;
    let user = world
        .access
        .users
        .entry(call.text("userid").to_owned())
        .or_default();
    let spec = user
        .tokens
        .entry(call.text("tokenid").to_owned())
        .or_default();
    spec.secret = secret.or(spec.secret.take());
    spec.privsep = call
        .get("privsep")
        .map_or(spec.privsep, |privsep| privsep == "1");
    spec.expire = call.number("expire").unwrap_or(spec.expire);
    let fields = [
        ("privsep", u8::from(spec.privsep).to_string()),
        ("expire", spec.expire.to_string()),
    ];
    let config = world
        .objects
        .file("tokens")
        .entry(token_id(call))
        .or_default();
    for (key, value) in fields
        .into_iter()
        .chain(call.get("comment").map(|text| ("comment", text.to_owned())))
    {
        config.set(key, value);
    }
    config.retain(|key, value| {
        !value.is_empty() && (key != "comment" || call.text("delete") != "comment")
    });
    Ok(())
}

async fn create_token(call: Call) -> Outcome<Value> {
    USER.find(&call, call.text("userid"))?;
    if token(&call).is_ok() {
        return reject("tokenid", "Token already exists.");
    }
    let secret = property::uuid(&mut fastrand::Rng::new());
    store_token(&call, Some(secret.clone()))?;
    // The reply echoes the parameters as text.
    let mut info = json!({ "privsep": 1 });
    for (key, value) in call.params.iter().filter(|(key, _)| !key.ends_with("id")) {
        info[key] = json!(value);
    }
    Ok(json!({ "info": info, "value": secret, "full-tokenid": token_id(&call) }))
}

async fn update_token(call: Call) -> Outcome<Value> {
    token(&call)?;
    if !call.flag("regenerate") {
        store_token(&call, None)?;
        return token(&call);
    }
    let secret = property::uuid(&mut fastrand::Rng::new());
    store_token(&call, Some(secret.clone()))?;
    let mut reply = token(&call)?;
    reply["value"] = json!(secret);
    reply["full-tokenid"] = json!(token_id(&call));
    Ok(reply)
}

async fn delete_token(call: Call) -> Outcome {
    token(&call)?;
    let (mut world, id) = (call.sim.world_mut(), token_id(&call));
    world.check_quorum()?;
    world
        .access
        .users
        .entry(call.text("userid").to_owned())
        .or_default()
        .tokens
        .remove(call.text("tokenid"));
    world.access.acl.retain(|entry| entry.to != id);
    world.objects.file("tokens").remove(&id);
    Ok(())
}

pub(super) static GROUP: Section = Section {
    file: "groups",
    key: "groupid",
    has_digest: false,
    exists: "group '{}' already exists",
    missing: "group '{}' does not exist",
    failed: ["create group", "update group", "delete group"],
    load: load_groups,
    visible: |call, id, _| {
        call.allows(
            &format!("{GROUPS}/{id}"),
            &["User.Modify", "Sys.Audit", "Group.Allocate"],
        )
    },
    show: |call, id, row| row["users"] = json!(members(call, id).join(",")),
    store: |call, id, config| {
        if config.is_none() {
            let access = &mut call.sim.world_mut().access;
            access
                .users
                .values_mut()
                .for_each(|user| user.groups.retain(|group| group != id));
            access
                .acl
                .retain(|entry| entry.to.strip_prefix('@') != Some(id));
        }
        Ok(())
    },
    ..PLAIN
};

fn load_groups(world: &World, entries: &mut Entries) {
    let joined = world
        .access
        .users
        .values()
        .flat_map(|user| &user.groups)
        .map(String::as_str);
    for group in joined.chain(
        world
            .access
            .acl
            .iter()
            .filter_map(|entry| entry.to.strip_prefix('@')),
    ) {
        entries.entry(group.to_owned()).or_default();
    }
}

fn members(call: &Context, group: &str) -> Vec<String> {
    let world = call.sim.world();
    let members = world
        .access
        .users
        .iter()
        .filter(|(_, user)| user.groups.iter().any(|own| own == group));
    members.map(|(name, _)| name.clone()).collect()
}

async fn read_group(call: Call) -> Outcome<Value> {
    let mut row = read(call.clone(), &GROUP).await?;
    row["members"] = json!(members(&call, call.text("groupid")));
    row.as_object_mut()
        .into_iter()
        .for_each(|row| row.retain(|key, _| key == "members" || key == "comment"));
    Ok(row)
}
