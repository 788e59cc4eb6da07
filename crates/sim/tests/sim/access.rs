//! Logins and privileges.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::support::Pve;

const LIMITED: &str = "
guests: [{vmid: 100, running: true, config: {agent: 1}}, {vmid: 101, pool: mine}]
users:
  ops@pve: {tokens: {none: {}, all: {privsep: false}}}
  otp@pve: {password: pw, totp_code: '123456'}
roles: {Old: [VM.Audit, VM.Monitor]}
acl:
  - {path: /vms, to: ops@pve, role: PVEVMAdmin}
  - {path: /vms/100, to: ops@pve, role: Old}
  - {path: /storage, to: ops@pve, role: PVEDatastoreUser}
  - {path: /pool/mine, to: ops@pve!none, role: Administrator}
";

#[test]
fn a_token_of_root_is_not_root() {
    let mut pve = Pve::instant("");
    pve.send("PUT 9000/config args=-S")
        .fails(500, "only root can set 'args' config");
    pve.send("PUT 9000/config hostpci0=01:00")
        .fails(500, "for non-mapped devices");
    pve.send("PUT 9000/config scsi1=/dev/sdb")
        .fails(500, "Only root can pass arbitrary filesystem paths.");
    pve.log_in("root@pam");
    pve.ok("PUT 9000/config args=-S hostpci0=01:00");
}

#[test]
fn a_separated_token_has_the_overlap_and_lists_hide_the_rest() {
    let mut pve = Pve::instant(LIMITED);
    pve.use_token("ops@pve!none");
    assert_eq!(pve.ok("GET /nodes/pve1/qemu").as_array().unwrap().len(), 1);
    assert_eq!(pve.ok("GET /nodes/pve1/storage"), json!([]));
    pve.send("GET 555/config")
        .fails(403, "Permission check failed (/vms/555, VM.Audit)");
    pve.send("GET /cluster/nextid vmid=100")
        .fails(400, "VM 100 already exists");
    let held = &pve.ok("GET /access/permissions")["/vms/101"];
    assert!(
        held["VM.Allocate"] == 0 && held["Sys.Modify"].is_null(),
        "{held}"
    );
}

#[test]
fn bridges_and_the_agent_need_each_versions_privileges() {
    for (version, mut pve) in Pve::each_version(LIMITED) {
        pve.use_token("ops@pve!all");
        let (clone, ping) = (
            pve.send("POST 9000/clone newid=102"),
            pve.send("POST 100/agent/ping"),
        );
        if version == "7.4" {
            drop(clone.data())
        } else {
            clone.fails(403, "(/sdn/zones/localnetwork/vmbr0, SDN.Use)")
        }
        if version == "9.2" {
            ping.fails(403, "VM.GuestAgent.Audit")
        } else {
            drop(ping.data())
        }
    }
}

#[test]
fn tickets_need_a_csrf_token_and_expire() {
    let mut pve = Pve::instant(LIMITED);
    pve.log_in("ops@pve");
    pve.ok("PUT 101/config cores=2");
    pve.login = pve.login.split_inclusive('\n').next().unwrap().to_owned();
    pve.send("PUT 101/config cores=3")
        .fails(401, "invalid csrf token");
    let ticket = pve.login.trim_end().split_once('=').unwrap().1.to_owned();
    pve.ok(&format!(
        "POST /access/ticket username=ops@pve password={ticket}"
    ));
    pve.expire_tickets();
    assert_eq!(pve.send("GET /version").status, 401);
}

#[test]
fn a_second_factor_first_gives_half_a_ticket() {
    let mut pve = Pve::instant(LIMITED);
    let half = pve.ok("POST /access/ticket username=otp@pve password=pw");
    assert_eq!(half["NeedTFA"], 1);
    let half = half["ticket"].as_str().unwrap();
    pve.login = format!("Cookie: PVEAuthCookie={half}\r\n");
    assert_eq!(pve.send("GET /version").status, 401);
    let answer = |code| {
        pve.send(&format!(
            "POST /access/ticket username=otp@pve tfa-challenge={half} password=totp:{code}"
        ))
    };
    assert_eq!(
        (answer("000000").status, answer("123456").status),
        (401, 200)
    );
}

#[test]
fn a_401_is_held_back() {
    let (pve, before) = (Pve::timed("", "unauthorized: 0.3"), Instant::now());
    pve.send("POST /access/ticket username=root@pam password=wrong")
        .fails(401, "authentication failure");
    assert!(before.elapsed() >= Duration::from_millis(300));
}

#[test]
fn pool_changes_are_not_idempotent() {
    for (version, pve) in Pve::each_version("") {
        pve.ok("POST /pools poolid=web");
        pve.ok("PUT /pools/web vms=9000");
        pve.send("PUT /pools/web vms=9000")
            .fails(500, "VM 9000 is already a pool member");
        pve.send("DELETE /pools/web").fails(500, "is not empty");
        assert_eq!(pve.ok("GET /pools/web")["members"][0]["vmid"], 9000);
        assert_eq!(
            pve.send("GET /pools poolid=web").status,
            if version > "8.0" { 200 } else { 400 }
        );
    }
}
