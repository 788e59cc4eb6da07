//! External metric servers (pve-manager, `API2/Cluster/MetricServer.pm` and the plugins in `Status`).
//!
//! Proxmox VE connects to an enabled server before it saves it. Here nothing is dialled, and every server answers.

use serde_json::{Value, json};

use super::section::{self, DELETE, DIGEST, PLAIN, Section};
use crate::Config;
use crate::api::call::{Call, Context};
use crate::api::route::Table;
use crate::error::{Failure, Outcome, die};
use crate::schema::{Param, boolean, formats, formatted, int, one_of, text};
use crate::world::property::split_list;

/// Where the tokens are. Only a digest of each is kept.
const TOKENS: &str = "priv/metricserver";

const SERVER: Section = Section {
    file: "status",
    // The token is taken out of a request before its options are checked, so Graphite does not refuse one.
    options: |kind| match kind {
        "graphite" => Some("server* port mtu proto timeout path disable token"),
        _ => Some(
            "server* port* mtu disable organization bucket token influxdbproto timeout max-body-size \
             api-path-prefix verify-certificate",
        ),
    },
    numbers: "port mtu disable timeout max-body-size verify-certificate",
    exists: "Metric server '{}' already exists",
    missing: "no such server '{}'",
    store,
    ..PLAIN
};

/// A removal looks up the server's plugin without asking whether there is such a server.
const REMOVED: Section = Section {
    missing: "cannot lookup undefined type!",
    ..SERVER
};

const ID: Param = formatted("id", formats::config_id).required();

pub(super) fn routes(table: &mut Table) {
    let fields = [
        ID,
        formatted("server", formats::address).required(),
        int("port").range(1, 65536).required(),
        boolean("disable"),
        int("mtu").range(512, 65536),
        int("timeout").min(0),
        formatted("path", graphite_path),
        one_of("proto", "udp|tcp"),
        one_of("influxdbproto", "udp|http|https"),
        text("organization"),
        text("bucket"),
        text("token"),
        text("api-path-prefix"),
        int("max-body-size").min(1),
        boolean("verify-certificate"),
        one_of("otel-compression", "none|gzip").since(9, 0),
        text("otel-headers").max_length(1024).since(9, 0),
        int("otel-max-body-size").min(1024).since(9, 0),
        text("otel-path").since(9, 0),
        one_of("otel-protocol", "http|https").since(9, 0),
        text("otel-resource-attributes")
            .max_length(1024)
            .since(9, 0),
        int("otel-timeout").range(1, 10).since(9, 0),
        boolean("otel-verify-ssl").since(9, 0),
    ];
    let types = [
        one_of("type", "graphite|influxdb").required().before(9, 0),
        one_of("type", "graphite|influxdb|opentelemetry")
            .required()
            .since(9, 0),
    ];
    table
        .add("GET /cluster/metrics/server", index)
        .needs("/", &["Sys.Audit"]);
    table
        .add("GET /cluster/metrics/server/{id}", read)
        .needs("/", &["Sys.Audit"])
        .params(&[ID]);
    table
        .add("POST /cluster/metrics/server/{id}", create)
        .needs("/", &["Sys.Modify"])
        .params(&fields)
        .params(&types);
    table
        .add("PUT /cluster/metrics/server/{id}", |call| {
            section::update(call, &SERVER)
        })
        .needs("/", &["Sys.Modify"])
        .params(&fields)
        .params(&[DELETE, DIGEST]);
    table
        .add("DELETE /cluster/metrics/server/{id}", |call| {
            section::delete(call, &REMOVED)
        })
        .needs("/", &["Sys.Modify"])
        .params(&[ID]);
}

/// A path has the form of a DNS name.
fn graphite_path(text: &str) -> Result<(), String> {
    formats::dns_name(text).map_err(|_| "value does not look like a valid graphite path".to_owned())
}

async fn index(call: Call) -> Outcome<Vec<Value>> {
    let servers = SERVER.entries(&call.sim.world());
    let mut rows = Vec::new();
    for (id, server) in servers {
        let all = section::typed(&server, SERVER.numbers);
        rows.push(json!({
            "id": id,
            "disable": u8::from(server.flag("disable")),
            "type": all.get("type"),
            "server": all.get("server"),
            "port": all.get("port"),
        }));
    }
    Ok(rows)
}

/// The section as it is stored, with neither its id nor a digest.
async fn read(call: Call) -> Outcome<Value> {
    let id = call.text("id");
    let servers = SERVER.entries(&call.sim.world());
    match servers.get(id) {
        Some(server) => Ok(section::typed(server, SERVER.numbers)),
        None => die(format!("status server entry '{id}' does not exist")),
    }
}

async fn create(call: Call) -> Outcome {
    if call.text("type") == "opentelemetry" {
        return Err(Failure::not_modelled("OpenTelemetry servers"));
    }
    section::create(call, &SERVER).await
}

/// Keeps InfluxDB's token in a file of its own, which no call reads.
fn store(call: &Context, id: &str, server: Option<&mut Config>) -> Outcome {
    let Some(server) = server else {
        call.sim.world_mut().objects.file(TOKENS).remove(id);
        return Ok(());
    };
    server.remove("token");
    if server.iter().any(|(_, value)| value.contains(['\n', '\r'])) {
        return die("property contains a line feed");
    }
    let deletes_token = split_list(call.text("delete")).any(|key| key == "token");
    if server.get("type") == Some("graphite") {
        if deletes_token {
            return die("no such option 'token'");
        }
        return Ok(());
    }
    let mut world = call.sim.world_mut();
    if let Some(token) = call.get("token") {
        let mut file = Config::default();
        file.set("digest", section::digest(&token));
        world.objects.file(TOKENS).insert(id.to_owned(), file);
    } else if deletes_token {
        world.objects.file(TOKENS).remove(id);
    }
    Ok(())
}
