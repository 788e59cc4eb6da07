//! The datacenter's options, mappings, notifications, replication, and the nodes' own settings.

use serde_json::{Value, json};

use super::{Generator, absent, comment};
use crate::plans::draft::{Call, Draft, Guest, Kind};

pub const GENERATORS: &[Generator] = &[
    Generator::new("pve_datacenter", pve_datacenter),
    Generator::new("pve_mapping", pve_mapping).since("8.0"),
    Generator::new("pve_notification_target", pve_notification_target).since("8.1"),
    Generator::new("pve_notification_matcher", pve_notification_matcher).since("8.1"),
    Generator::new("replication_job", replication_job),
    Generator::new("node_dns", node_dns),
    Generator::new("node_timezone", node_timezone),
    Generator::new("node_hosts", node_hosts),
];

fn pve_datacenter(draft: &Draft) -> Call {
    let migration = [
        json!({"network": "198.51.100.0/24"}),
        json!({"type": "insecure"}),
        json!({}),
    ];
    let style = [
        json!({"case-sensitive": true}),
        json!({"color-map": ["web:ff0000", "db:00ff00"]}),
        json!({}),
    ];
    json!({
        "keyboard": draft.maybe(50, &["de", "fr", ""]),
        "description": draft.maybe(30, &["one", "one\ntwo\n", ""]),
        "max_workers": draft.maybe(30, &[json!(8), json!("")]),
        "mac_prefix": draft.maybe(20, &["BC:24:11", ""]),
        "http_proxy": draft.maybe(20, &["http://192.0.2.8:3128", ""]),
        "migration": draft.maybe(40, &migration),
        "bwlimit": draft.maybe(30, &[json!({"clone": 900_000}), json!({"move": 800_000, "clone": ""})]),
        "tag_style": draft.maybe(30, &style),
        "user_tag_access": draft.maybe(20, &[json!({"user-allow-list": ["web", "db"]})]),
        "registered_tags": draft.maybe(30, &[json!(["prod", "backup"]), json!([])]),
        "next_id": draft.maybe(5, &[json!({"lower": 3000})]),
    })
    .into()
}

fn pve_mapping(draft: &Draft) -> Call {
    let kind = draft.pick(&["pci", "usb", "dir"]);
    let mut args = json!({"name": "shared", "type": kind});
    if draft.removes(Kind::Part, &format!("mappings/{kind}")) {
        args["state"] = "absent".into();
        return args.into();
    }
    let entry = |node: &&str| match kind {
        "pci" => {
            json!({"node": node, "id": "10de:2204", "path": draft.pick(&["0000:01:00", "0000:41:00.1"])})
        }
        "usb" => json!({"node": node, "id": "1050:0407", "path": draft.maybe(50, &["1-2"])}),
        _ => json!({"node": node, "path": draft.pick(&["/srv/a", "/srv/b"])}),
    };
    let nodes = draft.pick(&[&["pve1"][..], &["pve2", "pve1"]]);
    args["map"] = nodes.iter().map(entry).collect();
    args["description"] = draft.maybe(50, &["one", "two", ""]).into();
    if kind == "pci" {
        args["mdev"] = draft.maybe(40, &[true, false]).into();
    }
    args.into()
}

/// Each type has one target, which is named after it.
fn target(draft: &Draft, kind: &str) -> Value {
    let mut args = match kind {
        "sendmail" => json!({
            "mailto": draft.pick(&[json!(["a@example.com"]), json!(["b@example.com", "a@example.com"])]),
            "mailto_user": draft.maybe(40, &[json!(["root@pam"]), json!([])]),
        }),
        "smtp" => json!({
            "server": "192.0.2.25", "from_address": "pve@example.com", "mailto": ["a@example.com"],
            "mode": draft.maybe(40, &["tls", "starttls"]), "port": draft.maybe(40, &[json!(2525), json!("")]),
            "username": draft.maybe(50, &["one", "two", ""]), "password": draft.maybe(50, &["first-password"]),
        }),
        "gotify" => json!({"server": "https://192.0.2.70", "token": "first-token"}),
        _ => json!({
            "url": "https://192.0.2.71/hook", "method": draft.pick(&["post", "put"]),
            "headers": draft.maybe(40, &[json!({"Accept": "text/plain"}), json!({})]),
            "body": draft.maybe(40, &["first-body", ""]),
            "secrets": draft.maybe(60, &[json!({"a": "first-key"}), json!({"b": "second-key", "a": "first-key"}), json!({})]),
        }),
    };
    args["name"] = kind.into();
    args["type"] = kind.into();
    args["enabled"] = draft.maybe(40, &[true, false]).into();
    args["update_secrets"] = draft.maybe(30, &[true, false]).into();
    args
}

fn pve_notification_target(draft: &Draft) -> Call {
    let kind = draft.pick(&["sendmail", "smtp", "gotify", "webhook", "webhook"]);
    if draft.removes(Kind::Part, &format!("targets/{kind}")) {
        return absent(kind);
    }
    target(draft, kind).into()
}

fn pve_notification_matcher(draft: &Draft) -> Call {
    let name = draft.pick(&["failures", "failures", "default-matcher"]);
    if draft.removes(Kind::Part, &format!("matchers/{name}")) {
        return absent(name);
    }
    let kind = draft.pick(&["sendmail", "gotify"]);
    if draft.must_make(Kind::Part, &format!("targets/{kind}")) {
        draft.add("pve_notification_target", target(draft, kind));
    }
    json!({
        "name": name, "comment": comment(draft),
        "target": draft.pick(&[json!([kind]), json!([kind, "mail-to-root"]), json!([])]),
        "match_severity": draft.maybe(50, &[json!(["error", "warning"]), json!([])]),
        "match_field": draft.maybe(40, &[["exact:type=vzdump, fencing"], ["regex:hostname=^pve"]]),
        "mode": draft.maybe(30, &["all", "any"]),
        "invert_match": draft.maybe(30, &[true, false]),
        "enabled": draft.maybe(30, &[true, false]),
    })
    .into()
}

/// Only a guest on `tank` can be replicated, so the task mostly gets a new one.
fn replication_job(draft: &Draft) -> Call {
    let (kind, name) = (Kind::Container, "ct2");
    let guest = Guest { kind, name };
    if draft.removes(Kind::Part, &guest.part("replication")) {
        return draft.on(
            guest,
            json!({"state": "absent", "delete_replica": draft.flag()}),
        );
    }
    if draft.must_make(Kind::Part, &guest.part("on ZFS")) {
        if draft.has(kind, name) {
            draft.add("ct_destroy", draft.on(guest, json!({"stop": true})));
        }
        draft.set(kind, name, true);
        let args =
            json!({"ostemplate": "local:vztmpl/debian.tar.zst", "storage": "tank", "node": "pve1"});
        draft.add("ct_create", draft.on(guest, args));
    }
    let args = json!({
        "target": "pve2", "comment": comment(draft), "enabled": draft.maybe(40, &[true, false]),
        "schedule": draft.maybe(50, &["*/5", "*/15", ""]), "rate": draft.maybe(40, &[json!(50), json!("")]),
    });
    draft.on(guest, args)
}

fn node_dns(draft: &Draft) -> Call {
    json!({
        "node": draft.node(), "search": draft.pick(&["example.com", "example.org"]),
        "servers": draft.pick(&[json!(["192.0.2.53"]), json!(["192.0.2.54", "192.0.2.53"])]),
    })
    .into()
}

fn node_timezone(draft: &Draft) -> Call {
    json!({"node": draft.node(), "timezone": draft.pick(&["UTC", "Europe/Vienna", "Asia/Tokyo"])})
        .into()
}

fn node_hosts(draft: &Draft) -> Call {
    let (node, address) = (
        draft.node(),
        draft.pick(&["192.0.2.50", "192.0.2.50", "192.0.2.12"]),
    );
    if draft.removes(Kind::Part, &format!("{node}/{address}")) {
        return json!({"node": node, "address": address, "state": "absent"}).into();
    }
    let names = draft.pick(&[json!(["nas"]), json!(["nas.example.com", "nas"])]);
    json!({"node": node, "address": address, "names": names}).into()
}
