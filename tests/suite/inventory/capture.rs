//! `pvbook sim capture`.

use pvbook_sim::{Cluster, Layout, Options};

use super::connected;
use crate::support::Sim;

const REAL: &str = r#"
    pve_version: '8.4'
    name: prod
    nodes: [{name: a, cpus: 8, memory_gib: 64, bridges: [vmbr0, vmbr7]}, {name: b, address: 198.51.100.77}, {name: c}]
    storages:
      - {name: local, content: [iso, snippets]}
      - {name: fast, type: lvmthin, nodes: [a, b]}
      - {name: nas, type: nfs, content: [images, iso]}
    templates: [{vmid: 900, name: base, config: {scsi0: 'nas:3', ide2: 'nas:cloudinit'}}]
    files: [{volid: 'local:snippets/v.yml', node: b, content: canary-snippet}]
    volumes: [{volid: 'fast:vm-555-cloudinit', node: a}]
    guests:
      - vmid: 101
        name: web1
        node: b
        running: true
        pool: live
        snapshots: [before]
        pending: {cores: 4}
        config:
          cores: 2
          scsi0: fast:40
          net0: virtio,bridge=vmbr0
          cicustom: vendor=local:snippets/v.yml
          cipassword: canary-password
          args: -fw_cfg name=opt/key,string=canary-args
          description: "root login: canary-note\n\n[//]: # (pvbook v1 vmid=101)"
      - {vmid: 102, name: db1, node: c}
"#;

/// Its storages report paths as a real node's do, not those of a temporary directory.
fn with_real_paths(cluster: &str) -> Sim {
    Sim::with(Options {
        cluster: Cluster::parse(cluster).unwrap(),
        layout: Layout::PerNode,
        ..Sim::options()
    })
}

#[test]
fn the_twin_has_the_clusters_guests_and_none_of_its_secrets() {
    let real = with_real_paths(REAL);
    let project = connected(&real);
    project.run("sim capture -o twin.yml").success();
    assert!(real.writes().is_empty());
    let file = project.read("twin.yml");
    for secret in [
        "canary",
        "cipassword",
        "198.51.100.77",
        real.token().split_once('=').unwrap().1,
    ] {
        assert!(!file.contains(secret), "{secret} in {file}");
    }

    let twin = with_real_paths(&file);
    let (before, after) = (real.state(), twin.state());
    assert_eq!(
        before.guests.keys().collect::<Vec<_>>(),
        after.guests.keys().collect::<Vec<_>>()
    );
    for (was, is) in before.guests.values().zip(after.guests.values()) {
        assert_eq!(
            (&was.node, was.running, &was.pool, &was.pending),
            (&is.node, is.running, &is.pool, &is.pending)
        );
        for (key, value) in was
            .config
            .iter()
            .filter(|(key, _)| !["cipassword", "args", "description"].contains(&key.as_str()))
        {
            assert_eq!(is.config.get(key), Some(value.as_str()), "{key}");
        }
    }
    assert_eq!(
        after.guests[&101].config.get("description"),
        Some("[//]: # (pvbook v1 vmid=101)")
    );
    let captured = Cluster::parse(&file).unwrap();
    assert_eq!(
        (
            captured.nodes[0].memory_gib,
            captured.nodes[0].bridges.len(),
            captured.volumes.len()
        ),
        (64, 2, 1)
    );
    // All that was captured is in the twin, since capturing that gives the same file.
    assert_eq!(connected(&twin).run("sim capture").success().stdout, file);
    project
        .run("sim capture --keep-descriptions")
        .success()
        .says("canary-note")
        .never_says("canary-args");
}

#[test]
fn a_node_that_is_down_is_down_in_the_twin() {
    let real = Sim::of(REAL);
    real.node_down("c").unwrap();
    let ran = connected(&real)
        .run("sim capture")
        .success()
        .says("c is down");
    let twin = Cluster::parse(&ran.stdout).unwrap();
    assert!(!twin.nodes[2].online);
    assert_eq!(twin.guests[1].name.as_deref(), Some("db1"));
}

#[test]
fn an_auditor_can_capture_and_the_twin_can_keep_its_limits() {
    let auditor = "
    users: {eye@pve: {tokens: {ro: {privsep: false}}}}
    acl: [{path: /, to: eye@pve, role: PVEAuditor}]
    login: eye@pve!ro
";
    let real = Sim::of(&format!("{REAL}{auditor}"));
    let doctor = |flags: &str| {
        let file = connected(&real)
            .run(&format!("sim capture {flags}"))
            .success()
            .says("stand-in")
            .stdout;
        connected(&Sim::of(&file)).run("doctor --no-ssh")
    };
    doctor("").success();
    doctor("--keep-privileges").exits(2).says("VM.Clone");
}
