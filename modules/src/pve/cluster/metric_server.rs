//! `pve_metric_server`
//!
//! What it assumes of PVE is from pve-manager, `API2/Cluster/MetricServer.pm` and the plugins in `Status`.

use std::net::IpAddr;

use pvbook_cluster::objects::ObjectList;
use pvbook_converge::{AtArgument, Error, Json, Module, Observer, Plan, Result, Spec};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::fields::{Number, check_id, field};
use super::object::{ASCII, Kind, Observed, PLAIN, RETURNS};
use super::values::is_dotted_name;
use crate::arguments::{Presence, refuse_arguments};

pub(super) static SERVER: Kind = Kind {
    noun: "metric server",
    list: ObjectList::new("/cluster/metrics/server", "id"),
    created_at_id: true,
    listed_in_part: true,
    writes: Some(("/", &["Sys.Modify"])),
    defaults: &[
        ("influxdbproto", "udp"),
        ("proto", "udp"),
        ("mtu", "1500"),
        ("timeout", "1"),
        ("organization", "proxmox"),
        ("bucket", "proxmox"),
        ("path", "proxmox"),
        ("max-body-size", "25000000"),
        ("verify-certificate", "1"),
    ],
    added: |_| json!({ "disable": 0 }),
    required: &["type", "server", "port"],
    fixed: &["type"],
    resent: &["server", "port"],
    widest: ASCII,
    ..PLAIN
};

pub(super) static SPEC: Spec = Spec::pve::<MetricServer>("pve_metric_server")
    .returns(RETURNS)
    .may_change(|args| SERVER.may_change(args))
    .example(
        "
- pve_metric_server: { name: carbon, type: graphite, server: 192.0.2.61, port: 2003 }
- pve_metric_server:
    name: influx
    type: influxdb
    server: 192.0.2.60
    port: 8086
    protocol: https
    bucket: pve
    token: \"{{ influx_token }}\"
    update_secrets: false
",
    );

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Database {
    Influxdb,
    Graphite,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Protocol {
    Udp,
    Tcp,
    Http,
    Https,
}

/// Creates, changes or removes an InfluxDB or Graphite server to which PVE sends its metrics.
///
/// PVE connects to an enabled server before it saves a change, and refuses the change if that fails. A plan does not
/// try the connection.
#[derive(Deserialize, JsonSchema)]
struct MetricServer {
    /// The name that PVE knows it by.
    name: String,
    /// Needed to create it, and with `protocol` or an argument that only one type has. It cannot change.
    #[serde(rename = "type")]
    database: Option<Database>,
    /// Its DNS name or IP address. Needed to create it.
    server: Option<String>,
    /// Its port. Needed to create it.
    port: Option<u16>,
    /// Whether PVE sends to it. A new one is enabled.
    enabled: Option<bool>,
    /// InfluxDB takes `udp`, `http` or `https`, and Graphite `udp` or `tcp`. PVE's default is `udp`.
    protocol: Option<Protocol>,
    /// The MTU for UDP, from 512 to 65536.
    mtu: Option<Number>,
    /// How many seconds PVE waits for it over TCP or HTTP.
    timeout: Option<Number>,
    /// Graphite: the root of the metrics' names, such as `proxmox.office`.
    path: Option<String>,
    /// InfluxDB over HTTP: the organization.
    organization: Option<String>,
    /// InfluxDB over HTTP: the bucket or database.
    bucket: Option<String>,
    /// InfluxDB over HTTP: the path at which a reverse proxy serves it.
    api_path_prefix: Option<String>,
    /// InfluxDB over HTTP: the most bytes in one request.
    max_body_size: Option<Number>,
    /// InfluxDB over HTTPS: whether PVE checks its certificate.
    verify_certificate: Option<bool>,
    /// InfluxDB over HTTP: the access token. PVE never shows it, so an existing server gets it only with
    /// `update_secrets`.
    #[schemars(extend("writeOnly" = true))]
    token: Option<String>,
    /// `true` sends the token to an existing server too, which is a change on every run. `false` keeps it for
    /// creation. Left out, it is `false` with a warning.
    update_secrets: Option<bool>,
    /// Whether it should exist.
    #[serde(default)]
    state: Presence,
}

impl MetricServer {
    fn fields(&self) -> Json {
        let protocol_field = match self.database {
            Some(Database::Graphite) => "proto",
            _ => "influxdbproto",
        };
        json!({
            "type": self.database,
            "server": self.server,
            "port": self.port,
            "disable": self.enabled.map(|enabled| !enabled),
            protocol_field: self.protocol,
            "mtu": self.mtu,
            "timeout": self.timeout,
            "path": self.path,
            "organization": self.organization,
            "bucket": self.bucket,
            "api-path-prefix": self.api_path_prefix,
            "max-body-size": self.max_body_size,
            "verify-certificate": self.verify_certificate,
            "token": self.token,
        })
    }

    /// Refuses an argument that the task's type of server does not have.
    fn check_type(&self) -> Result<()> {
        let not_influxdb = self.database != Some(Database::Influxdb);
        let not_graphite = self.database != Some(Database::Graphite);
        for (argument, is_given) in [
            ("organization", self.organization.is_some()),
            ("bucket", self.bucket.is_some()),
            ("api_path_prefix", self.api_path_prefix.is_some()),
            ("max_body_size", self.max_body_size.is_some()),
            ("verify_certificate", self.verify_certificate.is_some()),
            ("token", self.token.is_some()),
        ] {
            if is_given && not_influxdb {
                let message = format!("`{argument}` needs `type: influxdb`");
                return Err(Error::invalid(message).at(argument));
            }
        }
        if self.path.is_some() && not_graphite {
            return Err(Error::invalid("`path` needs `type: graphite`").at("path"));
        }
        let message = match self.protocol {
            Some(Protocol::Tcp) if not_graphite => "this `protocol` needs `type: graphite`",
            Some(Protocol::Http | Protocol::Https) if not_influxdb => {
                "this `protocol` needs `type: influxdb`"
            }
            Some(Protocol::Udp) if self.database.is_none() => "`protocol` needs `type`",
            _ => return Ok(()),
        };
        Err(Error::invalid(message).at("protocol"))
    }

    /// Refuses a value that PVE would refuse.
    fn check_values(&self) -> Result<()> {
        let is_address = |text: &str| is_dotted_name(text) || text.parse::<IpAddr>().is_ok();
        let is_path = |text: &str| text.is_empty() || is_dotted_name(text);
        let number = |given: &Option<Number>| json!(given).as_u64();
        let has_lines = |text: &Option<String>| text.iter().any(|text| text.contains(['\n', '\r']));
        let one_line = "PVE takes only one line here";
        refuse_arguments([
            (
                !self.server.as_deref().is_none_or(is_address),
                "server",
                "`server` takes a DNS name or an IP address",
            ),
            (self.port == Some(0), "port", "`port` must be at least 1"),
            (
                number(&self.mtu).is_some_and(|mtu| !(512..=65536).contains(&mtu)),
                "mtu",
                "`mtu` must be from 512 to 65536",
            ),
            (
                number(&self.max_body_size) == Some(0),
                "max_body_size",
                "`max_body_size` must be at least 1",
            ),
            (
                !self.path.as_deref().is_none_or(is_path),
                "path",
                "`path` takes words of letters, digits and inner hyphens, joined by dots",
            ),
            (has_lines(&self.organization), "organization", one_line),
            (has_lines(&self.bucket), "bucket", one_line),
            (
                has_lines(&self.api_path_prefix),
                "api_path_prefix",
                one_line,
            ),
            (
                self.token.as_deref() == Some(""),
                "token",
                "`token` cannot be empty; to drop a token, remove the server and create it again",
            ),
        ])
    }
}

impl Module for MetricServer {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        check_id("a metric server", &self.name, "_-", 128).at("name")?;
        self.check_type()?;
        self.check_values()
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        let mut object = SERVER.object(&self.name, self.state, self.fields());
        object.update_secrets = self.update_secrets;
        object.observe(observer).await
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        if let Some(server) = observed.after() {
            let (name, database) = (&observed.object.name, field(&server, "type"));
            if !matches!(database.as_str(), "" | "influxdb" | "graphite") {
                let error = Error::setup(format!("{name} has type `{database}`"));
                return Err(error.help("`pve_resource` can change it").at("name"));
            }
            // A Graphite server that was written into status.cfg by hand may lack the port that every update needs.
            if observed.writes() && !observed.creates() && field(&server, "port").is_empty() {
                let message = format!("{name} has no port, and changing it takes `port`");
                return Err(Error::setup(message).at("name"));
            }
        }
        // This is PVE's answer to the removal of a server that somebody else has just removed.
        observed.plan_with(|step| step.raced_if("cannot lookup undefined type"))
    }
}
