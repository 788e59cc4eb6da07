//! Users, groups, roles, tokens and grants.

use serde_json::{Value, json};

use super::{Generator, absent, absent_perhaps_by_force, comment, storage};
use crate::plans::draft::{Call, Draft, Kind};

pub const GENERATORS: &[Generator] = &[
    Generator::new("pve_user", pve_user),
    Generator::new("pve_group", pve_group),
    Generator::new("pve_role", pve_role),
    Generator::new("pve_token", pve_token),
    Generator::new("pve_acl", pve_acl),
    Generator::new("pve_realm", pve_realm),
    Generator::new("pve_realm_sync", pve_realm_sync),
    Generator::new("pve_realm_sync_job", pve_realm_sync_job).since("8.0"),
];

pub fn user(draft: &Draft, name: &str) -> Value {
    json!({
        "name": name,
        "groups": draft.flag().then(|| Vec::from_iter(draft.chance(80).then(|| draft.need(Kind::Group)))),
        "enabled": draft.maybe(20, &[true, false]),
        "email": draft.maybe(30, &["a@example.com", "b@example.com"]),
        "initial_password": draft.maybe(15, &["first-password"]),
    })
}

fn pve_user(draft: &Draft) -> Call {
    let name = draft.name(Kind::User);
    if draft.removes(Kind::User, name) {
        return absent(name);
    }
    user(draft, name).into()
}

fn pve_group(draft: &Draft) -> Call {
    let name = draft.name(Kind::Group);
    if draft.removes(Kind::Group, name) {
        return absent_perhaps_by_force(draft, name);
    }
    json!({"name": name, "comment": comment(draft)}).into()
}

pub fn role(draft: &Draft, name: &str) -> Value {
    json!({"name": name, "privileges": draft.pick(&[json!(["VM.Audit"]), json!(["VM.PowerMgmt", "VM.Audit"])])})
}

fn pve_role(draft: &Draft) -> Call {
    let name = draft.name(Kind::Role);
    if draft.removes(Kind::Role, name) {
        return absent_perhaps_by_force(draft, name);
    }
    role(draft, name).into()
}

pub fn token(draft: &Draft, id: &str) -> Value {
    let (owner, name) = id.split_once('!').unwrap();
    if draft.must_make(Kind::User, owner) {
        draft.add("pve_user", user(draft, owner));
    }
    let regenerate = draft.maybe(20, &[true]);
    json!({
        "user": owner, "name": name, "comment": comment(draft), "privsep": draft.maybe(40, &[true, false]),
        "regenerate": regenerate, "discard_grants": regenerate.filter(|_| draft.chance(70)),
    })
}

fn pve_token(draft: &Draft) -> Call {
    let id = draft.name(Kind::Token);
    if draft.removes(Kind::Token, id) {
        let (owner, name) = id.split_once('!').unwrap();
        return json!({"user": owner, "name": name, "state": "absent"}).into();
    }
    token(draft, id).into()
}

fn pve_acl(draft: &Draft) -> Call {
    let path = match draft.pick(&["root", "root", "guest", "pool", "storage"]) {
        "guest" => format!("/vms/{}", draft.any_guest().vmid().unwrap_or(100)),
        "pool" => format!("/pool/{}", draft.need(Kind::Pool)),
        "storage" => format!("/storage/{}", storage::for_disks(draft)),
        _ => "/".to_owned(),
    };
    let (key, kind) = draft.pick(&[
        ("users", Kind::User),
        ("groups", Kind::Group),
        ("tokens", Kind::Token),
    ]);
    let holder = draft.need(kind);
    let role = draft.mention(Kind::Role).unwrap_or("PVEAuditor");
    let mut args = json!({"path": path, "roles": [role], key: [holder]});
    if draft.removes(Kind::Part, &format!("{holder}/{path}")) {
        args["state"] = "absent".into();
    } else {
        args["propagate"] = draft.maybe(30, &[true, false]).into();
    }
    args.into()
}

fn directory(draft: &Draft) -> Value {
    json!({
        "name": "office", "type": "ldap", "base_dn": "dc=example", "user_attr": "uid", "comment": comment(draft),
        "server1": draft.pick(&["192.0.2.40", "ldap.example.com"]),
        "port": draft.maybe(30, &[json!(1389), json!("")]),
        "default": draft.maybe(40, &[true, false]),
        "bind_dn": draft.maybe(40, &["cn=one", "cn=two"]),
        "password": draft.maybe(30, &["first-password"]),
    })
}

fn need_directory(draft: &Draft) -> &'static str {
    if draft.must_make(Kind::Part, "realms/office") {
        draft.add("pve_realm", directory(draft));
    }
    "office"
}

fn pve_realm(draft: &Draft) -> Call {
    let name = draft.pick(&["office", "office", "sso", "pve"]);
    if name == "pve" {
        return json!({"name": name, "default": draft.flag(), "comment": comment(draft)}).into();
    }
    if draft.removes(Kind::Part, &format!("realms/{name}")) {
        return absent_perhaps_by_force(draft, name);
    }
    if name == "office" {
        return directory(draft).into();
    }
    json!({
        "name": name, "type": "openid", "issuer_url": "https://192.0.2.41", "client_id": "pve",
        "client_key": draft.maybe(50, &["first-key", "second-key", ""]),
        "default": draft.maybe(40, &[true, false]),
    })
    .into()
}

fn pve_realm_sync(draft: &Draft) -> Call {
    let scope = draft.pick(&["users", "groups", "both"]);
    json!({"realm": need_directory(draft), "scope": scope, "remove_vanished": draft.maybe(30, &[["entry"]])}).into()
}

fn pve_realm_sync_job(draft: &Draft) -> Call {
    if draft.removes(Kind::Part, "jobs/sync") {
        return absent("sync");
    }
    json!({
        "name": "sync", "realm": need_directory(draft), "scope": draft.pick(&["users", "both"]),
        "schedule": draft.pick(&["daily", "03:00"]), "enabled": draft.maybe(30, &[true, false]),
        "enable_new": draft.maybe(30, &[true, false]),
        "remove_vanished": draft.maybe(40, &[json!([]), json!(["entry", "acl"])]),
    })
    .into()
}
