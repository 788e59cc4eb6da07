//! Replays exchanges that were recorded from Proxmox VE 9.2's own daemons.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use regex::Regex;
use serde_json::{Value, json};

use crate::support::{Pve, Reply, encode, eventually};

/// The node that the recording was made on. Its VMs had no operating system.
const CLUSTER: &str = "
nodes: [{name: pve1, address: 192.0.2.10, just_started: true}]
storages: [{name: local, content: [snippets, images, iso, vztmpl, rootdir, import, backup]}]
templates:
  - vmid: 9000
    behaviour: {no_agent: true, ignores_shutdown: true}
    config:
      {name: tmpl, ide2: 'local:cloudinit', kvm: 0, net0: 'virtio,bridge=vmbr0', memory: 512, ostype: l26,
       scsi0: 'local:2', scsihw: virtio-scsi-single, boot: order=scsi0}
users:
  root@pam: {tokens: {oracle: {privsep: false}}}
  test@pve: {password: test-password}
acl: [{path: /, to: test@pve, role: Administrator}]
";

/// Values that differ from run to run or measure the machine. They must be there, with the same JSON type.
const VOLATILE: &str = "pid pstart starttime endtime snaptime ctime upid digest ticket CSRFPreventionToken \
                        ssl_fingerprint uptime cpu mem disk used avail total used_fraction";

/// Figures about a running QEMU that the simulator does not report.
const NOT_REPORTED: &str = "nics pressurecpusome pressurecpufull pressureiosome pressureiofull \
                            pressurememorysome pressurememoryfull";

/// Log lines that come from `qemu-img`, or that depend on speed: progress, and waiting for a lock.
const TOOL_OUTPUT: [&str; 5] = [
    "Formatting '",
    "clone 9000/",
    "transferred ",
    "trying to acquire lock",
    " OK",
];

struct Replay {
    pve: Pve,
    /// Recorded UPIDs and the simulator's.
    upids: HashMap<String, String>,
    random: Regex,
}

fn listed(list: &str, key: &str) -> bool {
    list.split_whitespace().any(|word| word == key)
}

impl Replay {
    /// The value with whatever is random masked, and with lists and maps in a fixed order.
    fn normal(&self, key: &str, value: &Value) -> Value {
        match value {
            Value::Object(map) => {
                // A row of `pending` names its key in a field.
                let named = |key: &'_ String| {
                    if key == "value" {
                        map.get("key")
                            .and_then(Value::as_str)
                            .unwrap_or(key)
                            .to_owned()
                    } else {
                        key.clone()
                    }
                };
                let node = value["type"] == "node";
                let kept = map.iter().filter(|(key, _)| {
                    !(listed(NOT_REPORTED, key) || (node && key.starts_with("max")))
                });
                json!(
                    kept.map(|(key, value)| (key, self.normal(&named(key), value)))
                        .collect::<BTreeMap<_, _>>()
                )
            }
            Value::Array(items) if items.first().is_some_and(|item| item["t"].is_string()) => {
                let lines = items.iter().map(|item| item["t"].as_str().unwrap());
                lines
                    .filter(|line| !TOOL_OUTPUT.iter().any(|start| line.starts_with(start)))
                    .collect()
            }
            Value::Array(items) => {
                let mut items: Vec<_> = items.iter().map(|item| self.normal(key, item)).collect();
                items.sort_by_key(Value::to_string);
                items.into()
            }
            Value::Number(_) if listed(VOLATILE, key) => json!("a number"),
            Value::String(_) if (listed(VOLATILE, key) && key != "cpu") || key == "vmgenid" => {
                json!("a string")
            }
            Value::String(text) if key == "content" => self.normal("", &text.split(',').collect()),
            Value::String(text) => json!(self.random.replace_all(text, "RANDOM")),
            other => other.clone(),
        }
    }

    fn send(&mut self, request: &Value, name: &str) -> Reply {
        let mut text = format!("{}\r\n", request["line"].as_str().unwrap());
        for (recorded, ours) in &self.upids {
            let as_recorded = recorded
                .replace(':', "%3A")
                .replace('@', "%40")
                .replace('!', "%21");
            text = text.replace(&as_recorded, &encode(ours));
        }
        for header in request["headers"]
            .as_array()
            .unwrap()
            .iter()
            .map(|header| header.as_str().unwrap())
        {
            let (key, value) = header.split_once(": ").unwrap();
            match key {
                "Authorization" if name != "bad_token" => {
                    self.pve.use_token(value.split('=').nth(1).unwrap());
                    text += &self.pve.login;
                }
                "Cookie" | "CSRFPreventionToken" => {
                    if key == "Cookie" {
                        self.pve.log_in(value.split(':').nth(1).unwrap());
                    }
                    text += self
                        .pve
                        .login
                        .split_inclusive('\n')
                        .find(|line| line.starts_with(key))
                        .unwrap();
                }
                _ => text += &format!("{header}\r\n"),
            }
        }
        self.pve
            .raw(&format!("{text}\r\n{}", request["body"].as_str().unwrap()))
            .unwrap()
    }

    /// Stands in for the passing of time between recorded requests.
    fn prepare(&self, name: &str) {
        match name {
            "clone_full" => self
                .pve
                .hold_storage_lock("pve1", "local", f64::INFINITY)
                .unwrap(),
            "clone_full.config_during" | "clone_full.running" => {
                eventually(|| self.pve.state().guests.contains_key(&101))
            }
            "resources_13s_later" => self.pve.report_stats(),
            _ => {
                self.pve.release_locks();
                self.pve.wait_idle();
            }
        }
    }

    /// What is compared: status line, connection handling, and the whole body.
    fn summary(&self, line: &str, headers: Vec<&str>, body: &str) -> Value {
        let headers: Vec<_> = headers
            .into_iter()
            .filter(|h| h.starts_with("Connection") || h.starts_with("Content-Type"))
            .collect();
        json!([
            line,
            headers,
            serde_json::from_str(body).map_or_else(|_| json!(body), |body| self.normal("", &body))
        ])
    }
}

#[test]
#[ignore = "needs ../shared"]
fn the_recorded_exchanges_replay() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/pve-exchanges.jsonl");
    let random = r"TOKEN-SECRET|UPID:[^ ]*|BC:24:11(:[0-9A-F]{2}){3}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|ctime=[0-9]+|\$5\$[^\n]*";
    let pve = Pve::timed(CLUSTER, "stats: 86400");
    let mut replay = Replay {
        pve,
        upids: HashMap::new(),
        random: Regex::new(random).unwrap(),
    };
    let (mut differences, mut replayed) = (Vec::new(), 0);
    for line in std::fs::read_to_string(path).unwrap().lines() {
        let Value::Object(exchange) = serde_json::from_str(line).unwrap() else {
            panic!("not an exchange: {line}")
        };
        let (name, response) = (exchange["name"].as_str().unwrap(), &exchange["response"]);
        replay.prepare(name);
        let reply = replay.send(&exchange["request"], name);
        replayed += 1;

        let body = response["body"].as_str().unwrap();
        let recorded = serde_json::from_str::<Value>(body).unwrap_or_default();
        if let (Some(theirs), Some(ours)) =
            (recorded["data"].as_str(), reply.json()["data"].as_str())
        {
            replay.upids.extend(
                theirs
                    .starts_with("UPID:")
                    .then(|| (theirs.to_owned(), ours.to_owned())),
            );
        }
        let headers = response["headers"]
            .as_array()
            .unwrap()
            .iter()
            .map(|header| header.as_str().unwrap())
            .collect();
        let expected = replay.summary(response["status_line"].as_str().unwrap(), headers, body);
        let line = format!("HTTP/1.1 {} {}", reply.status, reply.reason);
        let actual = replay.summary(
            &line,
            reply.headers.iter().map(String::as_str).collect(),
            &reply.body,
        );
        if actual != expected {
            differences.push(format!(
                "{name}\n  recorded:  {expected}\n  simulated: {actual}"
            ));
        }
    }
    assert!(
        differences.is_empty(),
        "{} of {replayed} differ:\n{}",
        differences.len(),
        differences.join("\n")
    );
    assert_eq!(replayed, 204);
}
