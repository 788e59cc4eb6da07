//! Notification targets and matchers (pve-manager, `API2/Cluster/Notifications.pm`, and the crate `proxmox-notify`).
//!
//! All share one file and one set of names. Nothing is ever sent.

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::Regex;
use serde_json::{Value, json};

use super::section::{DIGEST, ITEM_SEPARATOR, digest, items, typed};
use crate::Config;
use crate::api::call::{Call, Context};
use crate::api::route::{Permission, Table};
use crate::error::{Failure, Outcome, die};
use crate::schema::{Param, array, boolean, formats, formatted, int, one_of, text};
use crate::world::{Entries, World, property};

const FILE: &str = "notifications";
/// Where tokens, passwords and a webhook's secrets are. Only a digest of each is kept.
const PRIVATE: &str = "priv/notifications";
const ACL_PATH: &str = "/mapping/notifications";
const MATCHER: &str = "matcher";
const ARRAYS: &str = "mailto mailto-user header target match-field match-severity match-calendar";

const NAME: Param = formatted("name", formats::config_id).required();
const RECIPIENTS: Param = array("mailto|mailto-user");
const METHOD: Param = one_of("method", "post|put|get");

struct Kind {
    name: &'static str,
    since: (u8, u8),
    fields: &'static [Param],
    /// Those of the fields that a creation needs.
    required: &'static [Param],
    deletable: &'static str,
    /// The privileges of which listing takes one.
    listing: &'static [&'static str],
}

const AUDIT_OR_MODIFY: &[&str] = &["Mapping.Modify", "Mapping.Audit"];

const SENDMAIL: Kind = Kind {
    name: "sendmail",
    since: (8, 1),
    fields: &[RECIPIENTS, text("from-address|author")],
    required: &[],
    deletable: "author comment disable from-address mailto mailto-user",
    listing: AUDIT_OR_MODIFY,
};

const SMTP: Kind = Kind {
    name: "smtp",
    since: (8, 1),
    fields: &[
        RECIPIENTS,
        text("server|from-address|author|username|password"),
        int("port"),
        one_of("mode", "insecure|starttls|tls"),
    ],
    required: &[text("server").required(), text("from-address").required()],
    deletable: "author comment disable mailto mailto-user password port username",
    listing: AUDIT_OR_MODIFY,
};

const GOTIFY: Kind = Kind {
    name: "gotify",
    since: (8, 1),
    fields: &[text("server|token")],
    required: &[text("server").required(), text("token").required()],
    deletable: "comment disable",
    listing: &["Mapping.Audit"],
};

const WEBHOOK: Kind = Kind {
    name: "webhook",
    since: (8, 3),
    fields: &[text("url|body"), METHOD, array("header|secret")],
    required: &[text("url").required(), METHOD.required()],
    deletable: "comment disable header body secret",
    listing: &["Mapping.Audit"],
};

const MATCHERS: Kind = Kind {
    name: MATCHER,
    since: (8, 1),
    fields: &[
        array("match-field|match-severity|match-calendar|target"),
        one_of("mode", "all|any"),
        boolean("invert-match"),
    ],
    required: &[],
    deletable: "comment disable invert-match match-calendar match-field match-severity mode target",
    listing: &["Mapping.Modify", "Mapping.Audit", "Mapping.Use"],
};

pub(super) fn routes(table: &mut Table) {
    macro_rules! kind {
        ($kind:ident, $path:literal, $may_write:ident) => {
            let (major, minor) = $kind.since;
            let common = [NAME, text("comment"), boolean("disable")];
            table
                .add(concat!("GET ", $path), |call| index(call, &$kind))
                .since(major, minor)
                .needs(ACL_PATH, $kind.listing)
                .protected();
            table
                .add(concat!("GET ", $path, "/{name}"), |call| read(call, &$kind))
                .since(major, minor)
                .needs(ACL_PATH, AUDIT_OR_MODIFY)
                .params(&[NAME])
                .protected();
            table
                .add(concat!("POST ", $path), |call| create(call, &$kind))
                .since(major, minor)
                .permission(Permission::Custom($may_write))
                .params(&common)
                .params($kind.fields)
                .params($kind.required);
            table
                .add(concat!("PUT ", $path, "/{name}"), |call| {
                    update(call, &$kind)
                })
                .since(major, minor)
                .permission(Permission::Custom($may_write))
                .params(&common)
                .params($kind.fields)
                .params(&[array("delete"), DIGEST]);
            table
                .add(concat!("DELETE ", $path, "/{name}"), |call| {
                    remove(call, &$kind)
                })
                .since(major, minor)
                .permission(Permission::Custom(may_modify))
                .params(&[NAME]);
        };
    }
    kind!(
        SENDMAIL,
        "/cluster/notifications/endpoints/sendmail",
        may_connect
    );
    kind!(SMTP, "/cluster/notifications/endpoints/smtp", may_connect);
    kind!(
        GOTIFY,
        "/cluster/notifications/endpoints/gotify",
        may_connect
    );
    kind!(
        WEBHOOK,
        "/cluster/notifications/endpoints/webhook",
        may_connect
    );
    kind!(MATCHERS, "/cluster/notifications/matchers", may_modify);
}

fn may_modify(call: &Context) -> Outcome {
    call.require(ACL_PATH, &["Mapping.Modify"])
}

/// A target has the nodes connect to wherever it says.
fn may_connect(call: &Context) -> Outcome {
    may_modify(call)?;
    if !call.sim.since(8, 3) || call.allows("/", &["Sys.AccessNetwork"]) {
        return Ok(());
    }
    call.require("/", &["Sys.Audit"])?;
    call.require("/", &["Sys.Modify"])
}

/// The sections that exist whatever the file says. Removing one only resets it.
fn built_in() -> Entries {
    let target = [
        ("type", "sendmail"),
        ("comment", "Send mails to root@pam's email address"),
        ("mailto-user", "root@pam"),
    ];
    let matcher = [
        ("type", MATCHER),
        ("comment", "Route all notifications to mail-to-root"),
        ("mode", "all"),
        ("target", "mail-to-root"),
    ];
    Entries::from([
        ("mail-to-root".to_owned(), Config::from_iter(target)),
        ("default-matcher".to_owned(), Config::from_iter(matcher)),
    ])
}

fn sections(world: &World) -> Entries {
    let mut all = built_in();
    for (name, section) in world.objects.entries(FILE) {
        all.insert(name.clone(), section.clone());
    }
    all
}

fn refusal<T>(status: u16, text: String) -> Outcome<T> {
    Err(Failure::new(status, format!("{text}\n")))
}

fn find(all: &Entries, kind: &Kind, name: &str) -> Outcome<Config> {
    match all.get(name) {
        Some(section) if section.get("type") == Some(kind.name) => Ok(section.clone()),
        _ if kind.name == MATCHER => refusal(404, format!("matcher '{name}' not found")),
        _ => refusal(404, format!("endpoint '{name}' not found")),
    }
}

fn row(world: &World, name: &str, section: &Config) -> Value {
    let mut fields = section.clone();
    fields.remove("type");
    let mut row = typed(&fields, "disable invert-match port");
    for key in ARRAYS.split(' ').filter(|key| section.has(key)) {
        row[key] = items(section, key).collect();
    }
    row["name"] = json!(name);
    row["origin"] = json!(match built_in().get(name) {
        Some(original) if original == section => "builtin",
        Some(_) => "modified-builtin",
        None => "user-created",
    });
    if section.get("type") == Some(WEBHOOK.name)
        && let Some(secrets) = world.objects.get(PRIVATE, name)
    {
        let names = secrets.iter().map(|(name, _)| format!("name={name}"));
        row["secret"] = names.collect();
    }
    row
}

async fn index(call: Call, kind: &Kind) -> Outcome<Vec<Value>> {
    let world = call.sim.world();
    let mut all = sections(&world);
    all.retain(|_, section| section.get("type") == Some(kind.name));
    let rows = all.iter().map(|(name, section)| row(&world, name, section));
    Ok(call.sim.shuffled(rows.collect()))
}

async fn read(call: Call, kind: &Kind) -> Outcome<Value> {
    let (world, name) = (call.sim.world(), call.text("name"));
    let all = sections(&world);
    let mut row = row(&world, name, &find(&all, kind, name)?);
    row["digest"] = json!(digest(&all));
    Ok(row)
}

async fn create(call: Call, kind: &Kind) -> Outcome {
    let (mut world, name) = (call.sim.world_mut(), call.text("name"));
    world.check_quorum()?;
    if sections(&world).contains_key(name) {
        let problem = "an entity with the same name already exists";
        return refusal(400, format!("Cannot create '{name}', {problem}"));
    }
    save(&call, &mut world, Config::from_iter([("type", kind.name)]))
}

async fn update(call: Call, kind: &Kind) -> Outcome {
    let mut world = call.sim.world_mut();
    world.check_quorum()?;
    if let Some(key) = items(&call.params, "delete")
        .find(|key| !kind.deletable.split(' ').any(|known| known == *key))
    {
        return die(format!("unknown variant `{key}`"));
    }
    let all = sections(&world);
    if call
        .get("digest")
        .is_some_and(|given| given != digest(&all))
    {
        let problem = "detected modified configuration - file changed by other user? Try again.";
        return refusal(400, problem.to_owned());
    }
    let section = find(&all, kind, call.text("name"))?;
    save(&call, &mut world, section)
}

async fn remove(call: Call, kind: &Kind) -> Outcome {
    let (mut world, name) = (call.sim.world_mut(), call.text("name"));
    world.check_quorum()?;
    let all = sections(&world);
    find(&all, kind, name)?;
    let mut matchers = Vec::new();
    for (matcher, section) in &all {
        if items(section, "target").any(|target| target == name) {
            matchers.push(matcher.as_str());
        }
    }
    if !matchers.is_empty() && !built_in().contains_key(name) {
        let matchers = matchers.join(", ");
        let problem = format!("cannot delete '{name}', referenced by: {matchers}");
        return refusal(400, problem);
    }
    world.objects.file(FILE).remove(name);
    world.objects.file(PRIVATE).remove(name);
    Ok(())
}

/// Applies the request's deletions and then its values.
fn save(call: &Context, world: &mut World, mut section: Config) -> Outcome {
    let name = call.text("name");
    let private = private_after(call, world.objects.get(PRIVATE, name))?;
    for key in items(&call.params, "delete") {
        section.remove(key);
    }
    let elsewhere = ["name", "delete", "digest", "token", "password", "secret"];
    for (key, value) in &call.params {
        if !elsewhere.contains(&key.as_str()) {
            section.set(key, value);
        }
    }
    if section.has("match-field") {
        let tests = items(&section, "match-field").map(field_test);
        let tests = tests.collect::<Outcome<Vec<_>>>()?;
        section.set("match-field", tests.join(ITEM_SEPARATOR));
    }
    check(&sections(world), name, &section)?;
    world.objects.file(FILE).insert(name.to_owned(), section);
    let files = world.objects.file(PRIVATE);
    if private.is_empty() {
        files.remove(name);
    } else {
        files.insert(name.to_owned(), private);
    }
    Ok(())
}

/// A list of secrets replaces the old one. An item without a value keeps the value that it had.
fn private_after(call: &Context, before: Option<&Config>) -> Outcome<Config> {
    let before = before.cloned().unwrap_or_default();
    let is_cleared = call.params.has("secret")
        || items(&call.params, "delete").any(|key| matches!(key, "secret" | "password"));
    let mut after = before.clone();
    after.retain(|_, _| !is_cleared);
    for key in ["token", "password"] {
        if let Some(value) = call.get(key) {
            after.set(key, digest(&value));
        }
    }
    for item in items(&call.params, "secret") {
        let secret = property::parse(item, "");
        let name = secret.get("name").unwrap_or_default();
        let value = match (secret.get("value"), before.get(name)) {
            (Some(value), _) => digest(&decoded("secret", name, value)?),
            (None, Some(kept)) => kept.to_owned(),
            (None, None) => return refusal(400, format!("secret '{name}' not known")),
        };
        if after.set(name, value).is_some() {
            return refusal(400, format!("secret '{name}' defined multiple times"));
        }
    }
    Ok(after)
}

fn decoded(what: &str, name: &str, value: &str) -> Outcome<Vec<u8>> {
    BASE64_STANDARD.decode(value).or_else(|_| {
        let problem = format!("{what} '{name}' does not have valid base64 encoded data");
        refusal(400, problem)
    })
}

/// An item of `match-field`, as it is written back.
fn field_test(text: &str) -> Outcome<String> {
    match text.split_once('=') {
        Some((field, values)) if field.starts_with("exact:") => {
            let values: Vec<_> = values.split(',').map(str::trim).collect();
            Ok(format!("{field}={}", values.join(",")))
        }
        Some((field, regex)) if field.starts_with("regex:") && Regex::new(regex).is_ok() => {
            Ok(text.to_owned())
        }
        _ => die(format!("invalid match-field statement: {text}")),
    }
}

fn check(all: &Entries, name: &str, section: &Config) -> Outcome {
    let sends_mail = matches!(section.get("type"), Some("sendmail" | "smtp"));
    if sends_mail && !section.has("mailto") && !section.has("mailto-user") {
        let problem = "must at least provide one recipient, either in mailto or in mailto-user";
        return refusal(400, problem.to_owned());
    }
    for target in items(section, "target") {
        let kind = all.get(target).and_then(|target| target.get("type"));
        if kind.is_none_or(|kind| kind == MATCHER) {
            return refusal(404, format!("endpoint '{target}' does not exist"));
        }
    }
    for level in items(section, "match-severity").flat_map(|item| item.split(',')) {
        if !["info", "notice", "warning", "error", "unknown"].contains(&level.trim()) {
            return die(format!("invalid severity {level}"));
        }
    }
    for item in items(section, "header") {
        let header = property::parse(item, "");
        let part = |key| header.get(key).unwrap_or_default();
        decoded("header", part("name"), part("value"))?;
    }
    let comment = section.get("comment").unwrap_or_default();
    if name.len() > 32 || comment.chars().count() > 128 || comment.contains(char::is_control) {
        return die("could not serialize configuration: value does not fit its schema");
    }
    Ok(())
}
