//! InfluxDB and Graphite servers.

use super::{as_planned, converge, has, lab, lacks, objects};
use crate::reliability::sweep::Scenario;

const INFLUX: &str = "name: influx, type: influxdb, server: 192.0.2.60, port: 8086";

#[test]
fn a_server_is_made_changed_removed_and_made_again_in_one_play() {
    let lab = lab("");
    let tasks = format!(
        "
- pve_metric_server: {{{INFLUX}, protocol: https, bucket: a, mtu: 1400, token: canary-1}}
- pve_metric_server: {{name: influx, type: influxdb, bucket: a, verify_certificate: true}}
- pve_metric_server: {{name: influx, type: influxdb, bucket: b}}
- pve_metric_server: {{name: influx, mtu: ''}}
- pve_metric_server: {{name: influx, mtu: ''}}
- pve_metric_server: {{name: influx, state: absent}}
- pve_metric_server: {{name: influx, state: absent}}
- pve_metric_server: {{name: influx, type: graphite, server: carbon.example.com, port: 2003, protocol: tcp}}
"
    );
    assert_eq!(
        as_planned(&lab, &tasks),
        [true, false, true, true, false, true, false, true]
    );
    let graphite = "port=2003 proto=tcp server=carbon.example.com type=graphite";
    has(&lab, &[("status/influx", graphite)]);
    lacks(&lab, &["priv/metricserver"]);
}

#[test]
fn a_change_keeps_the_fields_that_it_does_not_name() {
    let lab = lab("");
    converge(
        &lab,
        &format!("- pve_metric_server: {{{INFLUX}, bucket: a, mtu: 1400, timeout: 0}}"),
    );
    converge(
        &lab,
        "- pve_metric_server: {name: influx, enabled: false, mtu: ''}",
    );
    let fields = "bucket=a disable=1 port=8086 server=192.0.2.60 timeout=0 type=influxdb";
    has(&lab, &[("status/influx", fields)]);
    converge(&lab, "- pve_metric_server: {name: influx, state: absent}");
    lacks(&lab, &["status/"]);
}

#[test]
fn the_token_is_replaced_only_on_request_and_never_printed() {
    let lab = lab("");
    let send = |more: &str| {
        lab.play(&format!("- pve_metric_server: {{{INFLUX}, {more}}}"));
        lab.plan("-vvv").success().never_says("canary-");
        lab.run_with("-vvv --diff").success().never_says("canary-");
        objects(&lab, "priv/metricserver/")["influx"].clone()
    };
    let first = send("token: canary-1");
    assert_eq!(send("token: canary-2, bucket: b"), first);
    lab.settled().says("keeps the `token`");
    assert_ne!(send("token: canary-2, update_secrets: true"), first);
    lab.refuses("- pve_metric_server: {name: carbon, type: graphite, token: canary-3}")
        .says("needs `type: influxdb`")
        .never_says("canary-");
}

#[test]
fn what_pve_would_refuse_stops_the_play_before_its_first_write() {
    let lab = lab("");
    converge(&lab, &format!("- pve_metric_server: {{{INFLUX}}}"));
    for (arguments, message) in [
        ("name: influx, type: graphite", "cannot become `graphite`"),
        ("name: other, type: graphite, server: a", "takes `port`"),
        (
            "name: influx, type: influxdb, protocol: tcp",
            "needs `type: graphite`",
        ),
        ("name: influx, server: 'http://a'", "DNS name"),
        ("name: influx, mtu: 100", "from 512"),
        ("name: other, type: graphite, path: a..b", "joined by dots"),
        ("name: influx, type: influxdb, token: ''", "cannot be empty"),
        ("name: a/b", "not a valid name"),
    ] {
        lab.refuses(&format!(
            "- pve_pool: {{name: first}}\n- pve_metric_server: {{{arguments}}}"
        ))
        .says(message);
    }
}

#[test]
fn metric_servers_survive_faults() {
    Scenario {
        cluster: super::GUESTS,
        hosts: "web1: {pve_vmid: 101}",
        setup: Some(
            "
        - pve_metric_server: {name: old, type: graphite, server: 192.0.2.61, port: 2003}
        - pve_metric_server: {name: kept, type: graphite, server: 192.0.2.62, port: 2003, path: a}
        ",
        ),
        tasks: "
        - pve_metric_server: {name: new, type: influxdb, server: 192.0.2.60, port: 8086, token: canary-1}
        - pve_metric_server: {name: kept, type: graphite, port: 2004, path: ''}
        - pve_metric_server: {name: old, state: absent}
        ",
        variables: "",
    }
    .sweep("metric servers", 7);
}
