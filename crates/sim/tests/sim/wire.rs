//! HTTP as pveproxy speaks it: error shapes, strictness, faults and connections.

use std::io::Read;
use std::net::TcpStream;
use std::time::{Duration, Instant};

use pvbook_sim::Options;

use crate::support::{Pve, eventually, exchange};

#[test]
fn errors_have_each_versions_shape() {
    for (version, mut pve) in Pve::each_version("") {
        let missing = pve.send("GET 555/config");
        let text = "Configuration file 'nodes/pve1/qemu-server/555.conf' does not exist";
        assert_eq!((missing.status, missing.reason.as_str()), (500, text));
        assert_eq!(
            missing.json()["message"].is_string(),
            version >= "8.4",
            "{version}"
        );

        let invalid = pve.send("PUT 9000/config cores=0");
        assert_eq!(invalid.reason, "Parameter verification failed.");
        assert_eq!(
            invalid.json()["errors"]["cores"],
            "value must have a minimum value of 1"
        );
        assert_eq!(pve.ok("GET /version")["release"], version);
        pve.send("GET /nodes/pve1/ceph/osd")
            .fails(501, "Method 'GET /nodes/pve1/ceph/osd' not implemented");

        pve.inject("595").unwrap();
        let refused = pve.send("GET /version");
        pve.login.clear();
        for (reply, status) in [(refused, 595), (pve.send("GET /version"), 401)] {
            assert_eq!(reply.status, status);
            assert!(
                !reply
                    .headers
                    .iter()
                    .any(|header| header.starts_with("Content-Length"))
            );
        }
    }
}

#[test]
fn parameters_are_checked_strictly() {
    let pve = Pve::instant("");
    for (line, text) in [
        (
            "PUT 9000/config colour=red",
            "property is not defined in schema",
        ),
        (
            "PUT 9000/config onboot=true",
            "type check ('boolean') failed",
        ),
        ("PUT 9000/config name=a_b", "valid DNS name"),
        (
            "PUT 9000/config hostpci0=01:00,mdev=",
            "missing key in comma-separated list property",
        ),
        (
            "PUT 9000/config sshkeys=ssh-rsa+AAAA",
            "invalid urlencoded string",
        ),
        ("PUT 9000/config cores=1 cores=2", "got ARRAY"),
        (
            "PUT 9000/config scsi31=ceph:1",
            "property is not defined in schema",
        ),
        ("GET /nodes/192.0.2.11/qemu", "valid node name"),
    ] {
        pve.send(line).fails(400, text);
    }
}

#[test]
fn bodies_are_read_as_pveproxy_reads_them() {
    for (version, pve) in Pve::each_version("") {
        let send = |method: &str, extra: &str, body: &str| {
            let head = format!(
                "{method} /api2/json/nodes/pve1/qemu/9000/config HTTP/1.1\r\n{}{extra}",
                pve.login
            );
            pve.raw(&format!(
                "{head}Content-Length: {}\r\n\r\n{body}",
                body.len()
            ))
            .unwrap()
        };
        send("PUT", "", "description=a+b=c;cores=3").data();
        let config = pve.guest(9000).config;
        assert_eq!(
            (config.get("description"), config.get("cores")),
            (Some("a b"), Some("3"))
        );
        send("DELETE", "", "a=1").fails(501, "Unexpected content for method 'DELETE'");
        send("PUT", "Transfer-Encoding: chunked\r\n", "")
            .fails(501, "chunked transfer encoding not supported");
        send("PATCH", "", "").fails(501, "not available");
        send("PUT", "Content-Type: text/plain\r\n", "a").fails(506, "not implemented");
        let large = send("PUT", "", &format!("description={}", "x".repeat(70_000)));
        assert_eq!(large.status, if version >= "8.4" { 400 } else { 501 });
        let json = send(
            "PUT",
            "Content-Type: application/json\r\n",
            r#"{"onboot": true}"#,
        );
        assert_eq!(json.status, if version == "7.4" { 400 } else { 200 });
    }
}

#[test]
fn each_fault_runs_the_request_or_not_as_its_status_promises() {
    let pve = Pve::instant("");
    for (cores, (rule, status, ran)) in (2..).zip([
        ("595", Some(595), false),
        ("596", Some(596), true),
        ("596-unsent", Some(596), false),
        ("596-late", Some(596), true),
        ("597", Some(597), true),
        ("599", Some(599), false),
        ("drop", None, true),
        ("drop-unsent", None, false),
        ("500=boom", Some(500), false),
        ("slow", Some(200), true),
    ]) {
        pve.inject(rule).unwrap();
        let reply = pve.raw(&pve.request(&format!("PUT 9000/config cores={cores}")));
        pve.wait_idle();
        assert_eq!(reply.map(|reply| reply.status), status, "{rule}");
        assert_eq!(
            pve.guest(9000).config.get("cores") == Some(&cores.to_string()),
            ran,
            "{rule}"
        );
        let logged = pve.requests().pop().unwrap();
        assert_eq!(
            (logged.status, logged.ran, logged.fault.is_some()),
            (status, ran, true),
            "{rule}"
        );
    }
}

#[test]
fn a_late_request_runs_after_its_answer() {
    let directory = tempfile::tempdir().unwrap();
    let options = Options {
        state_file: Some(directory.path().join("state")),
        time_scale: 1.0,
        ..Pve::options("")
    };
    let pve = Pve::with(options.clone());
    pve.inject("596-late=3600").unwrap();
    pve.send("PUT 9000/config cores=7").fails(596, "timed out");
    assert_eq!(pve.ok("GET 9000/config")["cores"], 1);
    pve.sim.stop().unwrap();
    assert_eq!(Pve::with(options).ok("GET 9000/config")["cores"], 7);
}

#[test]
fn a_599_on_a_poll_leaves_the_task_running() {
    let pve = Pve::instant("pve_version: 7.4\nfaults: ['599,path=/tasks/*/status$']");
    let task = pve.begin("POST 9000/clone newid=100");
    pve.send(&format!("GET {task}/status"))
        .fails(599, "Too many redirections");
    assert_eq!(pve.end(&task), "OK");
}

#[test]
fn rules_pick_by_count_and_by_seed() {
    let struck = |rule: &str, seed| {
        let pve = Pve::with(Options {
            seed,
            faults: vec![rule.parse().unwrap()],
            ..Pve::options("")
        });
        (1..=16)
            .filter(|_| pve.send("GET /version").status != 200)
            .collect::<Vec<_>>()
    };
    assert_eq!(struck("595,nth=3,times=2", 0), [3, 4]);
    assert_eq!(struck("595,method=POST,times=always", 0), [0; 0]);
    assert_eq!(struck("595,rate=0.5", 1), struck("595,rate=0.5", 1));
    assert_ne!(struck("595,rate=0.5", 1), struck("595,rate=0.5", 2));
}

#[test]
fn a_connection_ends_after_an_error_or_a_hundred_requests() {
    let pve = Pve::instant("");
    let served = |line: &str| {
        let mut stream = pve.connect();
        std::iter::from_fn(|| exchange(&mut stream, &pve.request(line))).count()
    };
    assert_eq!((served("GET /version"), served("GET 555/config")), (100, 1));
    assert_eq!(pve.requests().last().unwrap().connection, 2);
    let mut plain = TcpStream::connect(pve.url().trim_start_matches("https://")).unwrap();
    assert_eq!(
        exchange(&mut plain, "GET / HTTP/1.1\r\nHost: pve\r\n\r\n")
            .unwrap()
            .status,
        301
    );
}

#[test]
fn an_idle_connection_closes_after_five_real_seconds() {
    let pve = Pve::instant("");
    let (mut stream, before) = (pve.connect(), Instant::now());
    exchange(&mut stream, &pve.request("GET /version")).unwrap();
    let end = stream.read(&mut [0]);
    assert!(
        !matches!(end, Err(ref e) if e.kind() == std::io::ErrorKind::WouldBlock),
        "it stayed open"
    );
    assert!(before.elapsed() >= Duration::from_secs(5));
}

#[test]
fn three_blocked_workers_stall_a_nodes_protected_calls() {
    let pve = Pve::timed("guests: [{vmid: 100}]", "");
    pve.hold_vm_lock(100, f64::INFINITY).unwrap();
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| pve.send("PUT 100/config cores=2"));
        }
        eventually(|| pve.requests().iter().filter(|request| request.ran).count() == 3);
        let stalled = scope.spawn(|| pve.ok("GET 9000/status/current"));
        eventually(|| pve.request_count() == 4);
        pve.ok("GET 9000/config");
        pve.ok("GET /nodes/pve2/qemu");
        assert!(!pve.requests()[3].ran);
        pve.release_locks();
        assert_eq!(stalled.join().unwrap()["status"], "stopped");
    });
}
