//! The API client by itself, against the simulator.

use std::time::Duration;

use futures_util::future::join_all;
use pvbook_pve::{Class, Client, Connection, Error, Request, TaskEnd, Upid};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::cluster_of_listeners;
use crate::support::Sim;

fn connect(variables: Value) -> Client {
    Client::new(&Connection::from_sources(&|name| variables.get(name).cloned(), &|_| None).unwrap())
        .unwrap()
}

fn client(sim: &Sim) -> Client {
    connect(
        json!({"pve_url": sim.urls(), "pve_token": sim.token(), "pve_fingerprint": sim.fingerprints()}),
    )
}

async fn start_clone(client: &Client, vmid: u32) -> Upid {
    let reply = client
        .send(&Request::post("/nodes/pve1/qemu/9000/clone").param("newid", vmid))
        .await
        .unwrap();
    reply.as_str().unwrap().parse().unwrap()
}

async fn wait(client: &Client, upid: &Upid) -> Result<TaskEnd, Error> {
    client
        .wait_task(
            upid,
            "",
            Instant::now() + Duration::from_secs(240),
            Duration::MAX,
            None,
        )
        .await
}

fn count(sim: &Sim, path_end: &str) -> usize {
    sim.requests()
        .iter()
        .filter(|request| request.path.ends_with(path_end))
        .count()
}

#[tokio::test]
async fn nothing_is_sent_to_a_server_that_is_not_trusted() {
    let sim = Sim::start();
    let (other, ca) = (Sim::start(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&ca, other.ca_pem()).unwrap();
    for mut variables in [
        json!({}),
        json!({"pve_fingerprint": other.fingerprint()}),
        json!({"pve_fingerprint": other.fingerprint(), "pve_validate_certs": false}),
        json!({"pve_ca_file": ca.path()}),
    ] {
        (variables["pve_url"], variables["pve_token"]) = (sim.url().into(), sim.token().into());
        let error = connect(variables)
            .send(&Request::get("/version"))
            .await
            .unwrap_err();
        assert_eq!(error.class(), Class::Rejected);
        assert!(
            error.to_string().contains(sim.fingerprint())
                && error.to_string().contains("pve_fingerprint")
        );
    }
    assert!(sim.requests().is_empty());

    std::fs::write(&ca, sim.ca_pem()).unwrap();
    let signed =
        connect(json!({"pve_url": sim.url(), "pve_token": sim.token(), "pve_ca_file": ca.path()}));
    signed.send(&Request::get("/version")).await.unwrap();
}

#[tokio::test]
async fn each_fault_has_its_class_and_is_not_sent_again() {
    let sim = Sim::start();
    let client = client(&sim);
    let write = Request::put("/nodes/pve1/qemu/9000/config").param("cores", 2);
    let faults = [
        ("595", Class::NotSent),
        ("596", Class::Unknown),
        ("597", Class::Unknown),
        ("599", Class::Unknown),
        ("drop", Class::Unknown),
        ("500=VM is locked (backup)", Class::Busy),
        ("500=no such thing", Class::Rejected),
    ];
    for (fault, class) in faults {
        // A warm connection, which an HTTP library is most tempted to send again on.
        client.send(&Request::get("/version")).await.unwrap();
        sim.inject(fault).unwrap();
        assert_eq!(
            client.send(&write).await.unwrap_err().class(),
            class,
            "{fault}"
        );
    }
    assert_eq!(count(&sim, "/config"), faults.len());
}

#[tokio::test]
async fn errors_are_read_on_old_and_new_versions() {
    for version in ["7.4", "9.2"] {
        let sim = Sim::of(&format!("pve_version: '{version}'"));
        let client = client(&sim);
        assert!(
            client
                .send(&Request::get("/nodes/pve1/qemu/404/config"))
                .await
                .unwrap_err()
                .is_missing_guest()
        );
        let refused = client
            .send(&Request::get("/cluster/nextid").param("vmid", 9000))
            .await;
        assert!(
            refused
                .unwrap_err()
                .to_string()
                .contains("vmid: VM 9000 already exists")
        );
    }
}

const USER: &str =
    "{users: {me@pve: {password: 'a b;=+'}}, acl: [{path: /, to: me@pve, role: Administrator}]}";

fn by_password(sim: &Sim, password: &str) -> Client {
    connect(json!({
        "pve_url": sim.url(), "pve_user": "me@pve", "pve_password": password, "pve_fingerprint": sim.fingerprint(),
    }))
}

#[tokio::test]
async fn requests_share_one_login_and_an_expired_ticket_is_replaced() {
    let sim = Sim::of(USER);
    let client = by_password(&sim, "a b;=+");
    let write = Request::put("/nodes/pve1/qemu/9000/config").param("description", "a+b;c=d&é");
    for logins in [1, 2] {
        assert!(
            join_all((0..6).map(|_| client.send(&write)))
                .await
                .iter()
                .all(Result::is_ok)
        );
        assert_eq!(count(&sim, "/access/ticket"), logins);
        sim.expire_tickets();
    }
    assert_eq!(
        sim.state().guests[&9000].config.get("description"),
        Some("a+b;c=d&é")
    );
}

#[tokio::test]
async fn a_wrong_password_is_tried_once() {
    let sim = Sim::of(USER);
    let (client, read) = (by_password(&sim, "wrong"), Request::get("/version"));
    for result in join_all((0..6).map(|_| client.read(&read))).await {
        assert_eq!(result.unwrap_err().status(), Some(401));
    }
    assert_eq!(sim.requests().len(), 1);
}

#[tokio::test]
async fn the_next_url_takes_over_from_a_lost_node() {
    let sim = cluster_of_listeners();
    let client = client(&sim);
    client.send(&Request::get("/version")).await.unwrap();
    sim.node_down("pve1").unwrap();
    client.read(&Request::get("/version")).await.unwrap();
    assert_eq!(client.endpoint().unwrap().to_string(), sim.urls()[1]);
}

#[tokio::test]
async fn a_failed_poll_is_not_a_failed_task() {
    let sim = Sim::start();
    let client = client(&sim);
    for fault in ["599", "596", "drop", "500"] {
        sim.inject(&format!("{fault},path=/status$")).unwrap();
    }
    assert_eq!(
        wait(&client, &start_clone(&client, 101).await)
            .await
            .unwrap(),
        TaskEnd::default()
    );
    assert!(sim.state().guests.contains_key(&101));
    assert_eq!(count(&sim, "/log"), 0);
}

#[tokio::test]
async fn tasks_awaited_together_are_listed_and_each_gets_its_own_end() {
    let sim = Sim::start();
    let client = client(&sim);
    let mut upids = Vec::new();
    for (vmid, fault) in (101..).zip([
        None,
        Some("task-warns=mind the gap"),
        Some("task-fails=disk on fire"),
        None,
    ]) {
        if let Some(fault) = fault {
            sim.inject(fault).unwrap();
        }
        upids.push(start_clone(&client, vmid).await);
    }
    sim.wait_idle();
    let ends = join_all(upids.iter().map(|upid| wait(&client, upid))).await;
    assert!(ends[0].as_ref().unwrap().warnings.is_empty() && ends[3].is_ok());
    assert_eq!(ends[1].as_ref().unwrap().warnings, ["mind the gap"]);
    let failure = ends[2].as_ref().unwrap_err().to_string();
    assert!(
        failure.contains(upids[2].as_str()) && failure.contains("| TASK ERROR:"),
        "{failure}"
    );
    assert_eq!(
        (
            count(&sim, "/tasks"),
            count(&sim, "/status"),
            count(&sim, "/log")
        ),
        (1, 0, 2)
    );
}

#[tokio::test]
async fn a_task_past_its_deadline_has_an_unknown_outcome() {
    let sim = Sim::of("durations: {fork: 1000000}");
    let client = client(&sim);
    let upid = start_clone(&client, 101).await;
    let error = client
        .wait_task(
            &upid,
            "",
            Instant::now() + Duration::from_millis(100),
            Duration::MAX,
            None,
        )
        .await
        .unwrap_err();
    assert_eq!((error.class(), error.upid()), (Class::Unknown, Some(&upid)));
}

#[tokio::test]
async fn an_upload_arrives_whole_and_reports_progress() {
    let sim = Sim::start();
    let (client, file) = (client(&sim), tempfile::NamedTempFile::new().unwrap());
    let content: Vec<u8> = b"\r\n--\xff"
        .iter()
        .copied()
        .cycle()
        .take(700_000)
        .collect();
    std::fs::write(&file, &content).unwrap();
    let request = Request::post("/nodes/pve1/storage/local/upload").param("content", "iso");
    let left = std::cell::Cell::new(None);
    let request = request.upload(file.path().to_owned(), "a.iso");
    let reply = client
        .send_if(&request, &|| true, &|sent, total| {
            left.set(Some(total - sent))
        })
        .await
        .unwrap()
        .unwrap();
    wait(&client, &reply.as_str().unwrap().parse().unwrap())
        .await
        .unwrap();
    assert_eq!(left.get(), Some(0));
    let stored = sim.file_path("pve1", "local:iso/a.iso").unwrap();
    assert!(std::fs::read(stored).unwrap() == content);
}

#[tokio::test]
async fn a_write_without_quorum_is_busy() {
    let sim = Sim::start();
    sim.set_quorum(false);
    let refused = client(&sim)
        .send(&Request::put("/nodes/pve1/qemu/9000/config").param("cores", 2))
        .await;
    assert_eq!(refused.unwrap_err().class(), Class::Busy);
}
