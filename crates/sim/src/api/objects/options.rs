//! The firewall's pages of options, which always exist (pve-firewall, `API2/Firewall`).

use serde_json::{Value, json};

use super::firewall::{LOG_LEVELS, rights};
use super::section::{DELETE, DIGEST, check_digest, digest, typed};
use crate::Config;
use crate::api::call::{Call, Context};
use crate::api::route::{Permission, Table};
use crate::error::{Failure, Outcome, die, reject};
use crate::schema::{Param, boolean, int, one_of, pattern, props, text};
use crate::world::property::split_list;

const POLICY: Param = one_of("policy_in|policy_out", "ACCEPT|REJECT|DROP");
const LOGGING: Param = one_of("log_level_in|log_level_out", LOG_LEVELS);

const RATE_LIMIT: &[Param] = &[
    boolean("enable").required().default_key(),
    int("burst").min(0),
    pattern("rate", "[1-9][0-9]*/(second|minute|hour|day)"),
];

const CLUSTER: &[Param] = &[
    int("enable").min(0),
    boolean("ebtables"),
    POLICY,
    one_of("policy_forward", "ACCEPT|DROP").since(8, 3),
    props("log_ratelimit", &[RATE_LIMIT]),
];

const NODE: &[Param] = &[
    boolean(
        "enable|log_nf_conntrack|ndp|nf_conntrack_allow_invalid|nosmurfs|protection_synflood|tcpflags",
    ),
    boolean("nftables").since(8, 2),
    LOGGING,
    one_of("log_level_forward", LOG_LEVELS).since(8, 3),
    one_of("smurf_log_level|tcp_flags_log_level", LOG_LEVELS),
    text("nf_conntrack_helpers"),
    int("nf_conntrack_max").min(32768),
    int("nf_conntrack_tcp_timeout_established").min(7875),
    int("nf_conntrack_tcp_timeout_syn_recv").range(30, 60),
    int("protection_synflood_burst|protection_synflood_rate"),
];

const GUEST: &[Param] = &[
    boolean("enable|dhcp|ipfilter|macfilter|ndp|radv"),
    POLICY,
    LOGGING,
];

const VNET: &[Param] = &[
    boolean("enable"),
    one_of("policy_forward", "ACCEPT|DROP"),
    one_of("log_level_forward", LOG_LEVELS),
];

pub(super) fn routes(table: &mut Table) {
    macro_rules! pages {
        ($($path:literal $options:ident),+) => {[$((concat!("GET ", $path), concat!("PUT ", $path), $options)),+]};
    }
    for (get, put, options) in pages!(
        "/cluster/firewall/options" CLUSTER,
        "/nodes/{node}/firewall/options" NODE,
        "/nodes/{node}/qemu/{vmid}/firewall/options" GUEST,
        "/nodes/{node}/lxc/{vmid}/firewall/options" GUEST
    ) {
        let (path, see, change) = rights(get);
        table.add(get, read_firewall).needs(path, see);
        table
            .add(put, write_firewall)
            .needs(path, change)
            .params(options)
            .params(&[DELETE, DIGEST]);
    }
    table
        .add(
            "GET /cluster/sdn/vnets/{vnet}/firewall/options",
            read_firewall,
        )
        .since(8, 3)
        .permission(Permission::Custom(|call| {
            require_on_vnet(call, &["SDN.Allocate", "SDN.Audit"])
        }));
    table
        .add(
            "PUT /cluster/sdn/vnets/{vnet}/firewall/options",
            write_firewall,
        )
        .since(8, 3)
        .permission(Permission::Custom(|call| {
            require_on_vnet(call, &["SDN.Allocate"])
        }))
        .params(VNET)
        .params(&[DELETE, DIGEST]);
}

/// Only a vnet that has been applied has a firewall (`check_vnet_access` in Helpers.pm).
fn require_on_vnet(call: &Context, any_of: &[&str]) -> Outcome {
    let (world, name) = (call.sim.world(), call.text("vnet"));
    let Some(vnet) = world.objects.get("running/sdn/vnets", name) else {
        return die("invalid vnet specified");
    };
    let zone = vnet.get("zone").unwrap_or_default();
    call.require(&format!("/sdn/zones/{zone}/{name}"), any_of)
}

/// The file that holds the request's firewall options, and the options that it may have.
fn firewall_page(call: &Context) -> (String, &'static [Param]) {
    if let Some(vnet) = call.get("vnet") {
        return (format!("firewall/vnet/{vnet}"), VNET);
    }
    match (call.get("vmid"), call.get("node")) {
        (Some(vmid), _) => (format!("firewall/guest/{vmid}"), GUEST),
        (_, Some(node)) => (format!("firewall/node/{node}"), NODE),
        _ => ("firewall".to_owned(), CLUSTER),
    }
}

fn stored(call: &Context, file: &str) -> Config {
    call.sim
        .world()
        .objects
        .get(file, "options")
        .cloned()
        .unwrap_or_default()
}

fn among(options: &[Param], key: &str) -> bool {
    options.iter().any(|option| option.is_named(key))
}

fn shown(page: &Config, options: &[Param]) -> Value {
    let is_number = |key: &&str| {
        options
            .iter()
            .any(|option| option.is_named(key) && option.reads_as_number())
    };
    typed(
        page,
        &page
            .iter()
            .map(|(key, _)| key.as_str())
            .filter(is_number)
            .collect::<Vec<_>>()
            .join(" "),
    )
}

fn amend(call: &Context, file: &str, options: &[Param]) -> Outcome {
    call.sim.world().check_quorum()?;
    let mut page = stored(call, file);
    page.retain(|key, _| !split_list(call.text("delete")).any(|gone| gone == key));
    for (key, value) in call.params.iter().filter(|(key, _)| among(options, key)) {
        page.set(key, value);
    }
    call.sim
        .world_mut()
        .objects
        .file(file)
        .insert("options".to_owned(), page);
    Ok(())
}

async fn read_firewall(call: Call) -> Outcome<Value> {
    let (file, options) = firewall_page(&call);
    let page = stored(&call, &file);
    let mut reply = shown(&page, options);
    reply["digest"] = json!(digest(&page));
    Ok(reply)
}

async fn write_firewall(call: Call) -> Outcome {
    let (file, options) = firewall_page(&call);
    check_digest(&call, &digest(&stored(&call, &file)))?;
    if let Some(key) = split_list(call.text("delete")).find(|key| !among(options, key)) {
        return reject("delete", format!("no such option '{key}'"));
    }
    if call
        .text("enable")
        .parse::<u64>()
        .is_ok_and(|enable| enable > 1)
    {
        return Err(Failure::not_modelled("enabling the firewall for a minute"));
    }
    amend(&call, &file, options)
}
