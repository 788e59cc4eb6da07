//! The datacenter's options (pve-cluster, `DataCenterConfig.pm`, and pve-manager, `API2/Cluster.pm`).
//!
//! `next-id`, `tag-style` and `registered-tags` take effect through [`Datacenter`]. The others are only kept.

use serde_json::{Value, json};

use super::section::{DELETE, typed};
use crate::api::call::{Call, Context};
use crate::api::route::Table;
use crate::error::{Failure, Outcome, die};
use crate::schema::{
    Param, Properties, boolean, formats, formatted, int, number, one_of, pattern, props, text,
};
use crate::world::World;
use crate::world::property::{self, split_list};
use crate::{Config, Datacenter};

const FILE: &str = "datacenter";
const PROXMOX_PREFIX: &str = "BC:24:11";
const TAGS: &str = r"(?i)[a-z0-9_][a-z0-9_+.-]*(;[a-z0-9_][a-z0-9_+.-]*)*";
const COLOURS: &str =
    r"(?i)[a-z0-9_][a-z0-9_+.-]*(:[0-9a-f]{6}){1,2}(;[a-z0-9_][a-z0-9_+.-]*(:[0-9a-f]{6}){1,2})*";

const TRANSFER: Properties = &[&[
    one_of("type", "secure|insecure").required().default_key(),
    formatted("network", formats::network),
]];

/// The property strings that a read returns as maps.
const PARSED: &[Param] = &[
    props(
        "crs",
        &[&[
            one_of("ha", "basic|static"),
            boolean("ha-rebalance-on-start"),
        ]],
    ),
    props(
        "ha",
        &[&[one_of("shutdown_policy", "freeze|failover|conditional|migrate").required()]],
    ),
    props("migration", TRANSFER),
    props("replication", TRANSFER).since(9, 0),
    props("next-id", &[&[int("lower|upper")]]),
    props(
        "notify",
        &[&[one_of("package-updates", "auto|always|never")]],
    ),
    props(
        "tag-style",
        &[&[
            one_of("shape", "full|circle|dense|none"),
            pattern("color-map", COLOURS),
            one_of("ordering", "config|alphabetical"),
            boolean("case-sensitive"),
        ]],
    ),
    props(
        "user-tag-access",
        &[&[
            one_of("user-allow", "none|list|existing|free"),
            pattern("user-allow-list", TAGS),
        ]],
    ),
];

const PLAIN: &[Param] = &[
    one_of("console", "applet|vv|html5|xtermjs"),
    one_of("fencing", "watchdog|hardware|both"),
    one_of(
        "keyboard",
        "de|de-ch|da|en-gb|en-us|es|fi|fr|fr-be|fr-ca|fr-ch|hu|is|it|ja|lt|mk|nl|no|pl|pt|pt-br|sv|sl|tr",
    ),
    one_of(
        "language",
        "ar|ca|da|de|en|es|eu|fa|fr|hr|he|it|ja|ka|kr|nb|nl|nn|pl|pt_BR|ru|sl|sv|tr|ukr|zh_CN|zh_TW",
    ),
    pattern("email_from", r"[\w+~.-]+(@[A-Za-z0-9.-]+)?"),
    pattern("http_proxy", "http://.*"),
    int("max_workers").min(1),
    pattern(
        "mac_prefix",
        "(?i)[a-f0-9][02468ace](:[a-f0-9]{2}){0,2}(:[a-f0-9]?)?",
    ),
    props(
        "bwlimit",
        &[&[number("clone|default|migration|move|restore").min(0)]],
    ),
    pattern("registered-tags", TAGS),
    text("description").max_length(65536),
];

const NOT_MODELLED: &[Param] = &[
    text("migration_unsecure|u2f|webauthn"),
    text("consent-text").since(8, 4),
];

pub(super) fn routes(table: &mut Table) {
    table.add("GET /cluster/options", read);
    table
        .add("PUT /cluster/options", write)
        .needs("/", &["Sys.Modify"])
        .params(PARSED)
        .params(PLAIN)
        .params(NOT_MODELLED)
        .params(&[DELETE]);
}

/// The file. Until its first write, it has what the cluster file says.
fn stored(world: &World) -> Config {
    let mut options = world
        .objects
        .get(FILE, "options")
        .cloned()
        .unwrap_or_default();
    let (datacenter, usual) = (&world.datacenter, Datacenter::default());
    let (lower, upper) = (datacenter.next_id_lower, datacenter.next_id_upper);
    let mut range = Vec::new();
    if (lower, upper) != (usual.next_id_lower, usual.next_id_upper) {
        range.push(format!("lower={lower},upper={upper}"));
    }
    let mut style = Vec::new();
    if datacenter.tags_keep_case {
        style.push("case-sensitive=1");
    }
    if datacenter.tags_keep_order {
        style.push("ordering=config");
    }
    for (key, value) in [
        ("next-id", range.concat()),
        ("tag-style", style.join(",")),
        ("registered-tags", datacenter.registered_tags.join(";")),
    ] {
        if !value.is_empty() && !options.has(key) {
            options.set(key, value);
        }
    }
    options
}

fn parts(options: &Config, key: &str) -> Config {
    property::parse(options.get(key).unwrap_or_default(), "type")
}

async fn read(call: Call) -> Outcome<Value> {
    let mut options = stored(&call.sim.world());
    if !options.has("description") {
        options.set("description", "");
    }
    if call.sim.since(8, 1) && !options.has("mac_prefix") {
        options.set("mac_prefix", PROXMOX_PREFIX);
    }
    if !call.allows("/", &["Sys.Audit"]) {
        options.retain(|key, _| matches!(key, "console" | "tag-style"));
    }
    // Even `max_workers` reads back as text (pve-common, `parse_config` in JSONSchema.pm).
    let mut reply = json!(options);
    for (key, _) in &options {
        if PARSED.iter().any(|option| option.is_named(key)) {
            let parts = parts(&options, key);
            reply[key] = typed(&parts, "case-sensitive ha-rebalance-on-start");
            if let Some(tags) = parts.get("user-allow-list") {
                reply[key]["user-allow-list"] = split_list(tags).collect();
            }
        }
    }
    if let Some(tags) = options.get("registered-tags") {
        reply["registered-tags"] = split_list(tags).collect();
    }
    reply["allowed-tags"] = json!([]);
    Ok(reply)
}

/// The call takes no digest, and deletes a key that does not exist without a word.
async fn write(call: Call) -> Outcome {
    refuse_unmodelled(&call)?;
    let mut world = call.sim.world_mut();
    world.check_quorum()?;
    let mut options = stored(&world);
    for (key, value) in &call.params {
        options.set(key, value);
    }
    for key in split_list(call.text("delete")).chain(["delete"]) {
        options.remove(key);
    }
    // The description is kept as comment lines, each of which reads back with its line feed.
    if let Some(text) = options.remove("description") {
        let text = text.trim_end_matches('\n');
        if !matches!(text, "" | "0") {
            options.set("description", format!("{text}\n"));
        }
    }
    if options.get("console") == Some("applet") {
        options.set("console", "html5");
    }
    if call.sim.since(8, 1) {
        options.retain(|key, value| {
            key != "mac_prefix" || !value.eq_ignore_ascii_case(PROXMOX_PREFIX)
        });
    }
    world.datacenter = in_effect(&options)?;
    world
        .objects
        .file(FILE)
        .insert("options".to_owned(), options);
    Ok(())
}

fn refuse_unmodelled(call: &Context) -> Outcome {
    let given = call.params.iter().map(|(key, _)| key.as_str());
    for key in given.chain(split_list(call.text("delete"))) {
        if NOT_MODELLED.iter().any(|option| option.is_named(key)) {
            let what = format!("changing the datacenter's `{key}`");
            return Err(Failure::not_modelled(&what));
        }
    }
    Ok(())
}

fn in_effect(options: &Config) -> Outcome<Datacenter> {
    let (range, style) = (parts(options, "next-id"), parts(options, "tag-style"));
    let usual = Datacenter::default();
    let bound = |key| range.get(key).and_then(|text| text.parse().ok());
    let lower = bound("lower").unwrap_or(usual.next_id_lower);
    let upper = bound("upper").unwrap_or(usual.next_id_upper);
    if lower > upper {
        return die(format!(
            "lower ({lower}) <= upper ({upper}) boundary rule broken"
        ));
    }
    let tags = split_list(options.get("registered-tags").unwrap_or_default());
    Ok(Datacenter {
        next_id_lower: lower,
        next_id_upper: upper,
        tags_keep_case: style.flag("case-sensitive"),
        tags_keep_order: style.get("ordering") == Some("config"),
        registered_tags: tags.map(String::from).collect(),
    })
}
