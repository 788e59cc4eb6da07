//! The privileges that a rollout needs, and the `pveum` lines that grant the missing ones.

use std::collections::BTreeSet;

use pvbook_pve::{Client, Request, Version, flag};
use pvbook_remote::quote;
use serde_json::Value;

use super::{Finding, Findings, Verdict};

const ROLE: &str = "pvbook";

/// Privileges that are needed on a path or below it. Without `only_for`, no rollout works without them.
struct Need {
    path: &'static str,
    privileges: &'static str,
    only_for: Option<&'static str>,
}

fn needs(version: Version) -> Vec<Need> {
    let need = |path, privileges, only_for| Need {
        path,
        privileges,
        only_for,
    };
    let agent = if version.major >= 9 {
        "VM.GuestAgent.Audit"
    } else {
        "VM.Monitor"
    };
    let mut needs = vec![
        need(
            "/vms",
            "VM.Audit VM.Allocate VM.Clone VM.PowerMgmt VM.Config.CDROM VM.Config.CPU VM.Config.Cloudinit \
             VM.Config.Disk VM.Config.HWType VM.Config.Memory VM.Config.Network VM.Config.Options",
            None,
        ),
        need("/storage", "Datastore.Audit Datastore.AllocateSpace", None),
        need(
            "/vms",
            agent,
            Some("learning a guest's address from its agent"),
        ),
        need(
            "/vms",
            "VM.Migrate",
            Some("cloning to another node's local storage"),
        ),
        need("/storage", "Datastore.Allocate", Some("snippets")),
        need(
            "/nodes",
            "Sys.Audit",
            Some("seeing the nodes' addresses, bridges and tasks"),
        ),
        need("/pool", "Pool.Audit", Some("seeing pools")),
    ];
    if version.major >= 9 {
        needs.push(need(
            "/vms",
            "VM.GuestAgent.FileRead",
            Some("learning a VM's SSH host key from its agent"),
        ));
    }
    if version.major >= 8 {
        needs.push(need("/sdn", "SDN.Use", None));
    }
    needs
}

/// Where a privilege is held for things below `path`: there, on a part of it, or through a pool.
fn holders<'a>(permissions: &'a Value, path: &str, privilege: &str) -> Vec<&'a str> {
    // PVE lists the paths that have an ACL and some fixed ones; the others inherit from `/`.
    let top = if permissions.get(path).is_some() {
        path
    } else {
        "/"
    };
    let counts = |at: &str, propagates: &Value| {
        let through_pool = at.starts_with("/pool")
            && matches!(path, "/vms" | "/storage")
            && privilege.starts_with("VM.");
        (at == top && flag(propagates)) || at.starts_with(&format!("{path}/")) || through_pool
    };
    let paths = permissions.as_object().into_iter().flatten();
    paths
        .filter(|(at, held)| held.get(privilege).is_some_and(|value| counts(at, value)))
        .map(|(at, _)| at.as_str())
        .collect()
}

pub(super) async fn check(client: &Client, version: Version, findings: &mut Findings) {
    let credentials = &client.connection().credentials;
    let permissions = match client.read(&Request::get("/access/permissions")).await {
        Ok(permissions) => permissions,
        Err(error) => {
            return findings.add(Finding::new(
                Verdict::Warning,
                "privileges",
                format!("cannot tell: {error}"),
            ));
        }
    };
    let needs = needs(version);
    let mut verdict = Verdict::Ok;
    let mut lines = Vec::new();
    let mut grant_on = BTreeSet::new();
    let mut parts = BTreeSet::new();
    for need in &needs {
        let mut missing = Vec::new();
        for privilege in need.privileges.split_whitespace() {
            let holders = holders(&permissions, need.path, privilege);
            if holders.is_empty() {
                missing.push(privilege);
                // An ACL replaces what its path inherits, so grant on `/` unless a deeper one is in the way.
                grant_on.insert(if flag(&permissions["/"][privilege]) {
                    need.path
                } else {
                    "/"
                });
            } else if !holders.iter().any(|at| [need.path, "/"].contains(at)) {
                parts.extend(holders);
            }
        }
        if !missing.is_empty() {
            let purpose = need
                .only_for
                .map(|purpose| format!(" (only for {purpose})"))
                .unwrap_or_default();
            lines.push(format!(
                "missing on {}: {}{purpose}",
                need.path,
                missing.join(", ")
            ));
            let fatal = need.only_for.is_none() || verdict == Verdict::Problem;
            verdict = if fatal {
                Verdict::Problem
            } else {
                Verdict::Warning
            };
        }
    }
    if lines.is_empty() {
        lines.push("all that a rollout needs".into());
    }
    if !parts.is_empty() {
        let more = if parts.len() > 8 { ", ..." } else { "" };
        lines.push(format!(
            "some hold only on {}{more}",
            parts.into_iter().take(8).collect::<Vec<_>>().join(", ")
        ));
    }
    let mut finding = Finding::new(verdict, "privileges", lines.join("\n"));
    if !grant_on.is_empty() {
        finding.fix = grants(credentials.identity(), &needs, &grant_on);
    }
    findings.add(finding);
}

fn grants(identity: &str, needs: &[Need], paths: &BTreeSet<&str>) -> Vec<String> {
    let privileges: Vec<&str> = needs
        .iter()
        .flat_map(|need| need.privileges.split_whitespace())
        .collect();
    let mut lines = vec![
        "as root on a node:".to_owned(),
        format!("pveum role add {ROLE}"),
        format!(
            "pveum role modify {ROLE} --append 1 --privs {}",
            privileges.join(",")
        ),
    ];
    let (user, token) = identity
        .split_once('!')
        .map_or((identity, None), |(user, _)| (user, Some(identity)));
    for path in paths {
        let grant = |kind: &str, who: &str| {
            format!(
                "pveum acl modify {path} --roles {ROLE} --{kind} {}",
                quote(who)
            )
        };
        if let Some(token) = token {
            lines.push(grant("tokens", token));
        }
        if user != "root@pam" {
            lines.push(
                grant("users", user) + "   # unless the user has these already, as through a group",
            );
        }
    }
    lines
}
