//! Each URL's certificate, the login, the version and the quorum.

use pvbook_pve::{Client, Connection, Error, NodeName, Request, Version, decode, flag, text};

use super::{Finding, Findings, Verdict};
use crate::cli::api::list;

const OLDEST: Version = Version::new(7, 4);
const NEWEST_MAJOR: u32 = 9;

/// A node that is not known to be down.
pub(super) struct Node {
    pub name: NodeName,
    pub address: Option<String>,
}

/// Tries every URL by itself, as a run would find a bad one only when it needs it. Returns the first that works.
pub(super) async fn endpoints(
    connection: &Connection,
    findings: &mut Findings,
) -> Result<(Client, Version), Error> {
    let mut outcome = Err(Error::unexpected("the connection", "it has no URL"));
    for url in &connection.urls {
        let reached = endpoint(
            &Connection {
                urls: vec![url.clone()],
                ..connection.clone()
            },
            findings,
        )
        .await;
        let refused = reached
            .as_ref()
            .is_err_and(|error| error.status() == Some(401));
        if let Err(error) = &reached {
            let topic = match error.untrusted_certificate() {
                Some(_) => "certificate",
                None if refused => "login",
                None => "connection",
            };
            findings.add(Finding::new(Verdict::Problem, topic, error.to_string()));
        }
        outcome = outcome.or(reached);
        // Every node would refuse it too, and each try counts towards a lock-out.
        if refused {
            break;
        }
    }
    outcome
}

async fn endpoint(
    connection: &Connection,
    findings: &mut Findings,
) -> Result<(Client, Version), Error> {
    let client = Client::new(connection)?;
    let reply = client.read(&Request::get("/version")).await?;
    let host = client
        .endpoint()
        .map(ToString::to_string)
        .unwrap_or_default();
    let seen = client
        .last_certificate()
        .map(|seen| seen.to_string())
        .unwrap_or_default();
    let trust = &connection.trust;
    let trusted =
        |how: &str| Finding::new(Verdict::Ok, "certificate", format!("{host} {how}\n{seen}"));
    findings.add(match &trust.ca_file {
        _ if !trust.fingerprints.is_empty() => trusted("has the pinned fingerprint"),
        _ if !trust.validate_certs => Finding::new(
            Verdict::Warning,
            "certificate",
            format!("{host} is not checked, so anyone can pose as it"),
        )
        .fix(format!(
            "pin it in place of pve_validate_certs: pve_fingerprint: \"{seen}\""
        )),
        Some(file) => trusted(&format!("is signed by {}", file.display())),
        None => trusted("is signed by an authority that this system trusts"),
    });

    let version: Version = decode("the version", reply["version"].clone())?;
    let running = format!(
        "{host} accepts the login and runs Proxmox VE {}",
        text(&reply["version"]).unwrap_or_default()
    );
    findings.add(match version {
        _ if version < OLDEST => Finding::new(Verdict::Problem, "version", running)
            .fix(format!("{OLDEST} is the oldest supported")),
        _ if version.major > NEWEST_MAJOR => {
            Finding::new(Verdict::Warning, "version", running).fix("this pvbook is older than that")
        }
        _ => Finding::new(Verdict::Ok, "version", running),
    });
    Ok((client, version))
}

/// Reports the quorum and any node that is down, and returns the others.
pub(super) async fn membership(client: &Client, findings: &mut Findings) -> Vec<Node> {
    let status = list(client, "/cluster/status").await;
    let cluster = status
        .as_ref()
        .map(|entries| entries.iter().find(|entry| entry["type"] == "cluster"));
    findings.add(match cluster {
        Ok(None) => Finding::new(Verdict::Ok, "quorum", "a standalone node needs none"),
        Ok(Some(cluster)) if flag(&cluster["quorate"]) => Finding::new(
            Verdict::Ok,
            "quorum",
            format!(
                "cluster {} has it",
                text(&cluster["name"]).unwrap_or_default()
            ),
        ),
        Ok(Some(_)) => Finding::new(
            Verdict::Problem,
            "quorum",
            "the cluster has none, so PVE refuses every change",
        )
        .fix("bring back the nodes that are down; `pvecm status` on a node shows the votes"),
        Err(error) => Finding::new(Verdict::Warning, "quorum", format!("cannot tell: {error}")),
    });
    let listed = list(client, "/nodes").await.unwrap_or_else(|error| {
        findings.add(Finding::new(Verdict::Problem, "nodes", error.to_string()));
        Vec::new()
    });
    let status = status.unwrap_or_default();
    let mut nodes = Vec::new();
    for entry in listed {
        let Ok(name) = decode::<NodeName>("a node", entry["node"].clone()) else {
            continue;
        };
        if entry["status"] == "offline" {
            findings.add(Finding::new(
                Verdict::Warning,
                "nodes",
                format!("{name} is down, so its guests are unreachable"),
            ));
            continue;
        }
        let member = status
            .iter()
            .find(|member| member["type"] == "node" && member["name"] == name.as_str());
        nodes.push(Node {
            name,
            address: member.and_then(|member| text(&member["ip"])),
        });
    }
    nodes.sort_by(|one, other| one.name.cmp(&other.name));
    if !nodes.is_empty() {
        let names: Vec<&str> = nodes.iter().map(|node| node.name.as_str()).collect();
        findings.add(Finding::new(
            Verdict::Ok,
            "nodes",
            format!("up: {}", names.join(", ")),
        ));
    }
    nodes
}
