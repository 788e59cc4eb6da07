//! Realms and their sync (pve-access-control, `API2/Domains.pm`, `API2/Jobs/RealmSync.pm` and the plugins in `Auth`).
//!
//! Nothing is dialled. Every directory answers, and holds no user and no group.

use serde_json::{Value, json};

use super::section::{self, DELETE, DIGEST, PLAIN, Section};
use super::users::{GROUP, USER};
use crate::Config;
use crate::api::call::{Call, Context};
use crate::api::route::{Permission, Table};
use crate::error::{Failure, Outcome, die, reject};
use crate::schema::{Param, boolean, formats, formatted, int, one_of, pattern, text};
use crate::world::World;
use crate::world::property::{self, split_list};

/// Where the bind passwords are. Only a digest of each is kept.
const PASSWORDS: &str = "priv/realm";
const REALMS_PATH: &str = "/access/realm";

const REALM: Section = Section {
    file: "domains",
    key: "realm",
    // The password is taken out of a request before its options are checked, so no type refuses one.
    options: |kind| match kind {
        "ldap" => Some(
            "server1* base_dn* user_attr* server2 bind_dn password port secure sslversion default comment tfa \
             verify capath cert certkey filter sync_attributes user_classes group_dn group_name_attr group_filter \
             group_classes sync-defaults-options mode case-sensitive",
        ),
        "ad" => Some(
            "server1* domain* base_dn user_attr server2 bind_dn password port secure sslversion default comment \
             tfa verify capath cert certkey filter sync_attributes user_classes group_dn group_name_attr \
             group_filter group_classes sync-defaults-options mode case-sensitive",
        ),
        "openid" => Some(
            "issuer-url* client-id* client-key autocreate username-claim= groups-claim groups-autocreate \
             groups-overwrite prompt scopes acr-values default comment query-userinfo password",
        ),
        _ => Some("default comment tfa password"),
    },
    numbers: "port secure default verify case-sensitive autocreate groups-autocreate groups-overwrite query-userinfo",
    exists: "domain '{}' already exists",
    missing: "domain '{}' does not exist",
    failed: [
        "add auth server",
        "update auth server",
        "delete auth server",
    ],
    load: |_, realms| {
        for (name, comment) in [
            ("pam", "Linux PAM standard authentication"),
            ("pve", "Proxmox VE authentication server"),
        ] {
            let realm = realms.entry(name.to_owned()).or_default();
            realm.set("type", name);
            if !realm.has("comment") {
                realm.set("comment", comment);
            }
        }
    },
    store: store_realm,
    ..PLAIN
};

const REMOVED: Section = Section {
    missing: "authentication domain '{}' does not exist",
    ..REALM
};

const JOB: Section = Section {
    file: "realm-sync",
    kind: Some("realm-sync"),
    options: |_| Some("realm! schedule* scope* enabled comment remove-vanished enable-new"),
    numbers: "enabled enable-new",
    has_digest: false,
    exists: "Job '{}' already exists",
    missing: "no such realm-sync job",
    show: |_, _, row| {
        if row.get("enabled").is_none() {
            row["enabled"] = json!(1);
        }
    },
    store: store_job,
    ..PLAIN
};

const NAME: Param = pattern("realm", "[A-Za-z][A-Za-z0-9._-]+").max_length(32);

const SYNC_OPTIONS: &[Param] = &[
    one_of("scope", "users|groups|both"),
    pattern(
        "remove-vanished",
        "((acl|properties|entry);)*(acl|properties|entry)|none",
    ),
    boolean("enable-new"),
];

pub(super) fn routes(table: &mut Table) {
    realm_routes(table);
    job_routes(table);
    table
        .add("POST /access/domains/{realm}/sync", sync)
        .permission(Permission::Custom(may_sync))
        .params(SYNC_OPTIONS)
        .params(&[NAME, boolean("dry-run|full|purge")]);
}

fn realm_routes(table: &mut Table) {
    let fields = [
        NAME.required(),
        formatted("server1|server2", formats::address).max_length(256),
        text("base_dn|bind_dn|group_dn|group_name_attr").max_length(256),
        text("issuer-url|client-id|client-key").max_length(256),
        pattern("user_attr", r"\S{2,}").max_length(256),
        pattern("domain|prompt", r"\S+").max_length(256),
        text("filter|group_filter").max_length(2048),
        text("comment").max_length(4096),
        text("password|capath|cert|certkey|user_classes|group_classes"),
        text("sync-defaults-options|tfa|scopes|acr-values"),
        pattern("sync_attributes", r"\w+=[^,]+(,\s*\w+=[^,]+)*"),
        int("port").range(1, 65535),
        one_of("mode", "ldap|ldaps|ldap+starttls"),
        one_of("sslversion", "tlsv1|tlsv1_1|tlsv1_2|tlsv1_3"),
        boolean("secure|default|verify|case-sensitive|autocreate"),
        boolean("check-connection").since(8, 1),
        pattern("groups-claim", "[A-Za-z0-9._-]+").since(8, 4),
        boolean("groups-autocreate|groups-overwrite|query-userinfo").since(8, 4),
    ];
    let allocate = &["Realm.Allocate"];
    table
        .add("GET /access/domains", index)
        .permission(Permission::World);
    table
        .add("GET /access/domains/{realm}", read)
        .needs(REALMS_PATH, &["Realm.Allocate", "Sys.Audit"])
        .params(&[NAME]);
    table
        .add("POST /access/domains", create)
        .needs(REALMS_PATH, allocate)
        .params(&fields)
        .params(&[
            one_of("type", "ad|ldap|openid|pam|pve").required(),
            text("username-claim"),
        ]);
    table
        .add("PUT /access/domains/{realm}", update)
        .needs(REALMS_PATH, allocate)
        .params(&fields)
        .params(&[DELETE, DIGEST]);
    table
        .add("DELETE /access/domains/{realm}", |call| {
            section::delete(call, &REMOVED)
        })
        .needs(REALMS_PATH, allocate)
        .params(&[NAME]);
}

fn job_routes(table: &mut Table) {
    let id = formatted("id", formats::config_id).required();
    let fields = [
        id.max_length(64),
        text("schedule").required().max_length(128),
        text("comment").max_length(512),
        boolean("enabled"),
    ];
    table
        .add("GET /cluster/jobs/realm-sync", |call| {
            section::index(call, &JOB)
        })
        .since(8, 0)
        .needs("/", &["Sys.Audit"]);
    table
        .add("POST /cluster/jobs/realm-sync/{id}", |call| {
            section::create(call, &JOB)
        })
        .since(8, 0)
        .permission(Permission::Custom(may_sync))
        .params(&fields)
        .params(SYNC_OPTIONS)
        .params(&[NAME]);
    table
        .add("PUT /cluster/jobs/realm-sync/{id}", |call| {
            section::update(call, &JOB)
        })
        .since(8, 0)
        .permission(Permission::Custom(may_sync))
        .params(&fields)
        .params(SYNC_OPTIONS)
        .params(&[DELETE]);
    table
        .add("GET /cluster/jobs/realm-sync/{id}", |call| async move {
            require_job(&call)?;
            let mut job = section::read(call, &JOB).await?;
            job.as_object_mut().and_then(|job| job.remove("id"));
            Ok(job)
        })
        .since(8, 0)
        .needs("/", &["Sys.Audit"])
        .params(&[id]);
    table
        .add("DELETE /cluster/jobs/realm-sync/{id}", |call| async move {
            require_job(&call)?;
            section::delete(call, &JOB).await
        })
        .since(8, 0)
        .needs("/", &["Sys.Modify"])
        .params(&[id]);
}

fn require_job(call: &Context) -> Outcome {
    let id = call.text("id");
    match JOB.find(call, id) {
        Ok(_) => Ok(()),
        Err(_) => reject("id", format!("No such job '{id}'")),
    }
}

/// The update of a job has no `realm`, so its check falls on the path above all realms.
fn may_sync(call: &Context) -> Outcome {
    let path = format!("{REALMS_PATH}/{}", call.text("realm"));
    call.require(path.trim_end_matches('/'), &["Realm.AllocateUser"])?;
    call.require("/access/groups", &["User.Modify"])
}

fn has_directory(realm: &Config) -> bool {
    matches!(realm.get("type"), Some("ldap" | "ad"))
}

async fn index(call: Call) -> Outcome<Vec<Value>> {
    let mut rows = Vec::new();
    for (name, mut realm) in REALM.entries(&call.sim.world()) {
        realm.retain(|key, value| {
            matches!(key, "type" | "comment") || (key, value) == ("default", "1")
        });
        realm.set("realm", name);
        rows.push(section::typed(&realm, REALM.numbers));
    }
    Ok(call.sim.shuffled(rows))
}

/// The section as it is stored, with an OpenID realm's `client-key` and without its name.
async fn read(call: Call) -> Outcome<Value> {
    let mut realm = section::read(call, &REALM).await?;
    realm.as_object_mut().and_then(|row| row.remove("realm"));
    Ok(realm)
}

fn refuse_connection_check(call: &Context) -> Outcome {
    match call.get("check-connection") {
        Some(_) => Err(Failure::not_modelled("checking a realm's connection")),
        None => Ok(()),
    }
}

async fn create(call: Call) -> Outcome {
    refuse_connection_check(&call)?;
    if let kind @ ("pam" | "pve") = call.text("type") {
        return die(format!(
            "add auth server failed: unable to create builtin type '{kind}'"
        ));
    }
    section::create(call, &REALM).await
}

async fn update(call: Call) -> Outcome {
    refuse_connection_check(&call)?;
    let mut given = call.params.iter();
    if given.all(|(key, _)| matches!(key.as_str(), "realm" | "digest")) {
        return die("update auth server failed: no options specified");
    }
    section::update(call, &REALM).await
}

/// A removal leaves the realm's users, groups, grants and sync jobs.
fn store_realm(call: &Context, name: &str, realm: Option<&mut Config>) -> Outcome {
    let objects = &mut call.sim.world_mut().objects;
    let Some(realm) = realm else {
        objects.file(PASSWORDS).remove(name);
        return Ok(());
    };
    let password = realm.remove("password");
    if realm.iter().any(|(_, value)| value.contains(['\n', '\r'])) {
        return die("property contains a line feed");
    }
    if call.flag("default") {
        for other in objects.file(REALM.file).values_mut() {
            other.remove("default");
        }
    }
    if let Some(password) = password.filter(|_| has_directory(realm)) {
        let file = Config::from_iter([("digest", section::digest(&password))]);
        objects.file(PASSWORDS).insert(name.to_owned(), file);
    } else if split_list(call.text("delete")).any(|key| key == "password") {
        objects.file(PASSWORDS).remove(name);
    }
    Ok(())
}

fn store_job(call: &Context, id: &str, _: Option<&mut Config>) -> Outcome {
    // Only a creation has a `realm`.
    let Some(name) = call.get("realm") else {
        return Ok(());
    };
    // Backup jobs are in the same file.
    if call.sim.world().objects.get("jobs", id).is_some() {
        return die(format!("Job '{id}' already exists"));
    }
    match REALM.find(call, name) {
        Ok(realm) if has_directory(&realm) => Ok(()),
        Ok(_) => reject("realm", "Only LDAP/AD realms can be synced."),
        Err(_) => reject("realm", format!("No such realm '{name}'")),
    }
}

async fn sync(call: Call) -> Outcome<String> {
    if call.get("full").or(call.get("purge")).is_some() {
        return Err(Failure::not_modelled("a sync with `full` or `purge`"));
    }
    let name = call.text("realm").to_owned();
    let Ok(realm) = REALM.find(&call, &name) else {
        return reject("realm", "Realm does not exist.");
    };
    if !has_directory(&realm) {
        let kind = realm.get("type").unwrap_or_default();
        return die(format!(
            "Cannot sync realm type '{kind}'! Only LDAP/AD realms can be synced."
        ));
    }
    let defaults = property::parse(realm.get("sync-defaults-options").unwrap_or_default(), "");
    let option = |key| call.get(key).or(defaults.get(key)).map(String::from);
    let Some(scope) = option("scope") else {
        let problem = "Not passed as parameter and not defined in realm default sync options.";
        return reject("scope", problem);
    };
    let removed = option("remove-vanished").unwrap_or_default();
    let is_test = call.flag("dry-run");
    let kind = if is_test {
        "auth-realm-sync-test"
    } else {
        "auth-realm-sync"
    };
    call.fork(kind, name.clone(), move |call, job| async move {
        job.log(format!("starting sync for realm {name}"));
        job.work(1.0).await?;
        let mut world = call.sim.world_mut();
        world.check_quorum()?;
        if !is_test && scope != "groups" {
            remove_vanished_users(&mut world, &name, &removed);
        }
        if !is_test && scope != "users" {
            remove_vanished_groups(&mut world, &name, &removed);
        }
        Ok(())
    })
}

fn remove_vanished_users(world: &mut World, realm: &str, removed: &str) {
    let suffix = format!("@{realm}");
    let is_vanished = |id: &str| {
        let user = id.split('!').next().unwrap_or_default();
        user.ends_with(&suffix) && user != suffix
    };
    if removed.contains("acl") {
        world.access.acl.retain(|entry| !is_vanished(&entry.to));
    }
    if removed.contains("entry") {
        world.access.users.retain(|user, _| !is_vanished(user));
        for file in [USER.file, "tokens"] {
            world.objects.file(file).retain(|id, _| !is_vanished(id));
        }
    }
}

fn remove_vanished_groups(world: &mut World, realm: &str, removed: &str) {
    let suffix = format!("-{realm}");
    if removed.contains("acl") {
        let acl = &mut world.access.acl;
        acl.retain(|entry| !(entry.to.starts_with('@') && entry.to.ends_with(&suffix)));
    }
    if removed.contains("entry") {
        let groups = world.objects.file(GROUP.file);
        groups.retain(|group, _| !group.ends_with(&suffix));
        for user in world.access.users.values_mut() {
            user.groups.retain(|group| !group.ends_with(&suffix));
        }
    }
}
