//! HA resources, groups (through 8.4) and rules (from 9.0).

use super::section::{
    DELETE, DIGEST, PLAIN, Section, create, delete, index, read, sort_list, update,
};
use crate::api::call::{Call, Context};
use crate::api::ha_manager;
use crate::api::route::Table;
use crate::error::{Failure, Outcome, die};
use crate::schema::{boolean, formats, formatted, int, list, one_of, pattern, text};
use crate::world::property::split_list;
use crate::world::{Entries, World};
use crate::{Config, Guest, GuestKind, HaState};

const AUDIT: &[&str] = &["Sys.Audit"];
const CONSOLE: &[&str] = &["Sys.Console"];

pub(super) fn routes(table: &mut Table) {
    let (comment, edit) = (text("comment").max_length(4096), [DELETE, DIGEST]);
    let (kind, group) = (
        one_of("type", "ct|vm"),
        formatted("group", formats::config_id),
    );
    let resource = [
        pattern("sid", "((vm|ct):)?[0-9]+").required(),
        comment,
        group,
        int("max_relocate|max_restart").min(0),
        one_of("state", "started|stopped|enabled|disabled|ignored"),
        boolean("failback").since(9, 0),
    ];
    table
        .add("GET /cluster/ha/resources", |c| index(c, &RESOURCE))
        .needs("/", AUDIT)
        .params(&[kind]);
    table
        .add("GET /cluster/ha/resources/{sid}", |c| read(c, &RESOURCE))
        .needs("/", AUDIT);
    table
        .add("POST /cluster/ha/resources", |c| create(c, &RESOURCE))
        .needs("/", CONSOLE)
        .params(&resource)
        .params(&[kind]);
    table
        .add("PUT /cluster/ha/resources/{sid}", |c| update(c, &RESOURCE))
        .needs("/", CONSOLE)
        .params(&resource)
        .params(&edit);
    table
        .add("DELETE /cluster/ha/resources/{sid}", unmanage)
        .needs("/", CONSOLE)
        .params(&[boolean("purge").since(9, 0)]);

    let nodes = list("nodes", ranked_node);
    let fields = [group.required(), comment, boolean("nofailback|restricted")];
    table
        .add("GET /cluster/ha/groups", |c| {
            before_rules(c, "index groups", index)
        })
        .needs("/", AUDIT);
    table
        .add("GET /cluster/ha/groups/{group}", |c| {
            before_rules(c, "read group", read)
        })
        .needs("/", AUDIT);
    table
        .add("POST /cluster/ha/groups", |c| {
            before_rules(c, "create group", create)
        })
        .needs("/", CONSOLE)
        .params(&fields)
        .params(&[nodes.required(), one_of("type", "group")]);
    table
        .add("PUT /cluster/ha/groups/{group}", |c| {
            before_rules(c, "update group", update)
        })
        .needs("/", CONSOLE)
        .params(&fields)
        .params(&[nodes, DELETE, DIGEST]);
    table
        .add("DELETE /cluster/ha/groups/{group}", |c| {
            before_rules(c, "delete group", delete)
        })
        .needs("/", CONSOLE);

    let (kind, resources) = (
        one_of("type", "node-affinity|resource-affinity"),
        list("resources", resource_id),
    );
    let fields = [
        formatted("rule", formats::config_id).required(),
        kind.required(),
        one_of("affinity", "positive|negative"),
        boolean("disable|strict"),
        comment,
        nodes,
    ];
    table
        .add("GET /cluster/ha/rules", |c| index(c, &RULE))
        .needs("/", AUDIT)
        .since(9, 0)
        .params(&[kind, text("resource")]);
    table
        .add("GET /cluster/ha/rules/{rule}", |c| read(c, &RULE))
        .needs("/", AUDIT)
        .since(9, 0);
    table
        .add("POST /cluster/ha/rules", |c| create(c, &RULE))
        .needs("/", CONSOLE)
        .since(9, 0)
        .params(&fields)
        .params(&[resources.required()]);
    table
        .add("PUT /cluster/ha/rules/{rule}", |c| update(c, &RULE))
        .needs("/", CONSOLE)
        .since(9, 0)
        .params(&fields)
        .params(&[resources, DELETE, DIGEST]);
    table
        .add("DELETE /cluster/ha/rules/{rule}", |c| delete(c, &RULE))
        .needs("/", CONSOLE)
        .since(9, 0);
}

fn ranked_node(text: &str) -> Result<(), String> {
    let (node, priority) = text.split_once(':').unwrap_or((text, "0"));
    let good = formats::node(node).is_ok() && priority.parse::<u32>().is_ok();
    if good {
        Ok(())
    } else {
        Err(format!("unable to parse HA node entry '{text}'"))
    }
}

fn resource_id(text: &str) -> Result<(), String> {
    match text.split_once(':') {
        Some(("vm" | "ct", vmid)) if vmid.parse::<u32>().is_ok() => Ok(()),
        _ => Err("value does not look like a valid ha resource id".into()),
    }
}

fn sid(call: &Context) -> Outcome<String> {
    let given = call.text("sid");
    let Ok(vmid) = given.parse::<u32>() else {
        return Ok(given.to_owned());
    };
    let unknown = |_| {
        Failure::died(format!(
            "unable to detect SID from VMID - VM/CT {vmid} does not exist"
        ))
    };
    call.sim
        .world()
        .guest(vmid)
        .map(Guest::sid)
        .map_err(unknown)
}

static RESOURCE: Section = Section {
    file: "ha/resources",
    key: "sid",
    id: Some(sid),
    options: |_| Some("state group comment failback max_restart max_relocate"),
    numbers: "failback max_restart max_relocate",
    exists: "resource ID '{}' already defined",
    missing: "no such resource '{}'",
    failed: ["create resource", "update resource", ""],
    load: load_resources,
    store: store_resource,
    ..PLAIN
};

/// The requested state is kept with the guest, because power calls rewrite it.
fn load_resources(world: &World, entries: &mut Entries) {
    for (guest, state) in world
        .guests
        .values()
        .filter_map(|guest| Some((guest, guest.ha?)))
    {
        let config = entries.entry(guest.sid()).or_default();
        config.set(
            "type",
            if guest.kind == GuestKind::Lxc {
                "ct"
            } else {
                "vm"
            },
        );
        if state != HaState::Started || config.has("state") {
            config.set("state", state.as_str());
        }
    }
}

fn store_resource(call: &Context, sid: &str, config: Option<&mut Config>) -> Outcome {
    let vmid = call
        .sim
        .world()
        .guests
        .values()
        .find(|guest| guest.sid() == sid)
        .map(|guest| guest.vmid);
    let vmid =
        vmid.ok_or_else(|| Failure::died(format!("resource '{sid}' does not exist in cluster")))?;
    let Some(config) = config else {
        if call.get("purge") != Some("0") {
            call.sim.world_mut().objects.purge_from_rules(sid);
        }
        return ha_manager::request(&call.sim, vmid, None);
    };
    if let Some(group) = call.get("group") {
        if call.sim.since(9, 0) {
            return die("invalid parameter 'group': ha groups have been migrated to rules");
        }
        // Only an update checks the group.
        if RESOURCE.find(call, sid).is_ok() && GROUP.find(call, group).is_err() {
            return die(format!("HA group '{group}' does not exist"));
        }
    }
    config.remove("type");
    if call.get("state") != Some("disabled") {
        ha_manager::check_usable(call, vmid)?;
    }
    let state = match config.get("state") {
        Some("stopped") => HaState::Stopped,
        Some("disabled") => HaState::Disabled,
        Some("ignored") => HaState::Ignored,
        _ => HaState::Started,
    };
    ha_manager::request(&call.sim, vmid, Some(state))
}

async fn unmanage(call: Call) -> Outcome {
    let sid = sid(&call)?;
    RESOURCE
        .find(&call, &sid)
        .or_else(|_| die(format!("cannot delete service '{sid}', not HA managed!")))?;
    delete(call, &RESOURCE).await
}

/// A simulated 9.x is a fresh install, which has no groups left to migrate.
async fn before_rules<T, F: Future<Output = Outcome<T>>>(
    call: Call,
    action: &'static str,
    handler: fn(Call, &'static Section) -> F,
) -> Outcome<T> {
    if call.sim.since(9, 0) {
        return die(format!(
            "cannot {action}: ha groups have been migrated to rules"
        ));
    }
    handler(call, &GROUP).await
}

static GROUP: Section = Section {
    file: "ha/groups",
    key: "group",
    kind: Some("group"),
    options: |_| Some("nodes* comment nofailback restricted"),
    numbers: "nofailback restricted",
    exists: "ha group ID '{}' already defined",
    missing: "no such ha group '{}'",
    failed: ["create ha group", "update ha group", "delete ha group"],
    store: |call, group, config| {
        let Some(config) = config else {
            let resources = RESOURCE.entries(&call.sim.world());
            let user = resources
                .iter()
                .find(|(_, resource)| resource.get("group") == Some(group));
            return user.map_or(Ok(()), |(sid, _)| {
                die(format!("ha group is used by service '{sid}'"))
            });
        };
        sort_list(config, "nodes");
        Ok(())
    },
    ..PLAIN
};

static RULE: Section = Section {
    file: "ha/rules",
    key: "rule",
    options: |kind| match kind {
        "node-affinity" => Some("resources* nodes* strict disable comment"),
        _ => Some("resources* affinity* disable comment"),
    },
    numbers: "strict disable",
    exists: "HA rule '{}' already defined",
    missing: "no such ha rule '{}'",
    failed: ["create ha rule", "update HA rules", "delete ha rule"],
    visible: |call, _, rule| {
        call.get("resource")
            .is_none_or(|sid| resources_of(rule).any(|other| other == sid))
    },
    store: store_rule,
    ..PLAIN
};

fn resources_of(rule: &Config) -> impl Iterator<Item = &str> {
    split_list(rule.get("resources").unwrap_or_default())
}

fn store_rule(call: &Context, id: &str, rule: Option<&mut Config>) -> Outcome {
    let Some(rule) = rule else { return Ok(()) };
    if let Some(comment) = call.get("comment").filter(|comment| !comment.is_empty()) {
        if comment.chars().any(|c| c > '\u{ff}') {
            return die("Wide character");
        }
        let bytes: Vec<_> = comment.chars().map(|c| c as u8).collect();
        rule.set(
            "comment",
            percent_encoding::percent_decode(&bytes).decode_utf8_lossy(),
        );
    }
    // Proxmox VE drops `disable=0` from the request, so only `delete` enables a rule again.
    if call.get("disable") == Some("0") && RULE.find(call, id).is_ok_and(|old| old.flag("disable"))
    {
        rule.set("disable", "1");
    }
    rule.retain(|key, value| (key, value) != ("disable", "0"));
    let world = call.sim.world();
    let managed = RESOURCE.entries(&world);
    let unmanaged: Vec<_> = split_list(call.text("resources"))
        .filter(|sid| !managed.contains_key(*sid))
        .collect();
    if !unmanaged.is_empty() {
        return die(format!(
            "cannot use unmanaged resource(s) {}.",
            unmanaged.join(", ")
        ));
    }
    let nodes = split_list(call.text("nodes")).filter_map(|node| node.split(':').next());
    let unknown: Vec<_> = nodes.filter(|node| world.node(node).is_err()).collect();
    if !unknown.is_empty() {
        return die(format!(
            "cannot use non-existent node(s) {}.",
            unknown.join(", ")
        ));
    }
    let places = |rule: &Config| rule.has("nodes") && !rule.flag("disable");
    let others = world
        .objects
        .entries(RULE.file)
        .filter(|(other, rule)| *other != id && places(rule));
    let placed: Vec<_> = others.flat_map(|(_, other)| resources_of(other)).collect();
    let problem = match resources_of(rule).find(|sid| placed.contains(sid)) {
        Some(sid) if places(rule) => Some(format!(
            "resource '{sid}' is already used in another node affinity rule"
        )),
        _ if rule.has("affinity") && resources_of(rule).count() < 2 => {
            Some("rule is ineffective as there are less than two resources".to_owned())
        }
        _ => None,
    };
    if let Some(problem) = problem {
        let message = format!("Rule '{id}' is invalid.\n");
        return Err(Failure {
            message,
            ..Failure::parameter("resources", problem)
        });
    }
    sort_list(rule, "resources");
    sort_list(rule, "nodes");
    Ok(())
}
