//! The cluster file, the state file, and what a test can do to a running simulator.

use pvbook_sim::{Cluster, Control, Options, Simulator, When};

use crate::support::{Pve, eventually, exchange, row};

#[test]
fn a_bad_cluster_file_is_refused_with_the_reason() {
    for (text, reason) in [
        ("nodse: []", "unknown field `nodse`"),
        ("format: 2\nnew: 1", "it has format 2"),
        ("pve_version: 6.4", "choose one of 7.4"),
        ("nodes: []", "at least one"),
        ("nodes: [{name: ../up}]", "valid node name"),
        (
            "storages: [{name: st, path: /a/../../b}]",
            "may not contain '..'",
        ),
        (
            "files: [{volid: 'local:snippets/../../a'}]",
            "unable to parse",
        ),
        (
            "guests: [{vmid: 100, node: pve9}]",
            "guest 100: there is no node 'pve9'",
        ),
        ("guests: [{vmid: 100}, {vmid: 100}]", "that VMID is taken"),
        (
            "guests: [{vmid: 100, config: {scsi0: 'nas:4'}}]",
            "storage 'nas' does not exist",
        ),
        (
            "acl: [{path: /, to: root@pam, role: Boss}]",
            "there is no role 'Boss'",
        ),
        ("login: a@pve!b", "`login` is 'a@pve!b'"),
        ("faults: ['404']", "is not one of 595"),
        ("faults: ['595,nth=0']", "counts from 1"),
    ] {
        let started = Cluster::parse(text).and_then(|cluster| {
            Simulator::start(Options {
                cluster,
                ..Options::default()
            })
        });
        let error = started
            .err()
            .unwrap_or_else(|| panic!("{text} was accepted"))
            .to_string();
        assert!(error.contains(reason), "{text}: {error}");
    }
}

#[test]
fn a_cluster_file_reads_back_as_it_was_written() {
    let text = "\u{feff}guests: [{vmid: 100, ha: started, config: {cores: 2}}]\nfaults: ['slow=3,path=/a,times=always']";
    let cluster = Cluster::parse(text).unwrap();
    assert_eq!(cluster.guests[0].config.get("cores"), Some("2"));
    assert_eq!(
        Cluster::parse(&cluster.to_yaml().unwrap()).unwrap(),
        cluster
    );
    assert_eq!(Cluster::parse("# nothing\n").unwrap(), Cluster::default());
    assert_eq!(
        Cluster::parse("---\nguests:\npools:\n").unwrap(),
        Cluster::default()
    );
}

#[test]
fn a_cluster_file_keeps_the_text_of_a_value_whatever_it_looks_like() {
    let long = "word ".repeat(40);
    for text in [
        "yes",
        "0644",
        "1.10",
        "~",
        "",
        " a\n\n b \n",
        "a: b # c",
        "a\r\n\tb",
        &long,
    ] {
        let mut cluster = Cluster::parse("guests: [{vmid: 100}]").unwrap();
        cluster.guests[0].config.set("description", text);
        assert_eq!(
            Cluster::parse(&cluster.to_yaml().unwrap()).unwrap(),
            cluster
        );
    }
    let plain =
        Cluster::parse("guests: [{vmid: 100, config: {a: yes, b: 0644, c: 1.10}}]").unwrap();
    assert_eq!(
        ["a", "b", "c"].map(|key| plain.guests[0].config.get(key).unwrap()),
        ["yes", "0644", "1.10"]
    );
}

#[test]
fn the_state_file_keeps_guests_and_snippets_and_finishes_running_tasks() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("state.json");
    let options = Options {
        state_file: Some(path.clone()),
        time_scale: 1.0,
        ..Pve::options("durations: {copy_per_gib: 3600}")
    };
    let pve = Pve::with(options.clone());
    std::fs::write(
        pve.file_path("pve2", "local:snippets/a.yml").unwrap(),
        "abc",
    )
    .unwrap();
    let listing = pve.ok("GET /nodes/pve2/storage/local/content");
    pve.begin("POST 9000/clone newid=100 full=1");
    pve.sim.stop().unwrap();

    let pve = Pve::with(Options {
        time_scale: 0.0,
        ..options.clone()
    });
    assert_eq!(pve.ok("GET /nodes/pve2/storage/local/content"), listing);
    pve.done("POST 9000/clone newid=101");
    assert!(pve.state().locks().is_empty() && pve.state().disk(100, "scsi0").is_some());
    assert_ne!(
        pve.guest(100).config.get("net0"),
        pve.guest(101).config.get("net0")
    );

    for (text, reason) in [
        ("my notes", "it is not one"),
        (r#"{"pvbook_sim_state": 9}"#, "it has format 9"),
    ] {
        std::fs::write(&path, text).unwrap();
        assert!(
            Simulator::start(options.clone())
                .err()
                .unwrap()
                .to_string()
                .contains(reason)
        );
        assert_eq!(std::fs::read_to_string(&path).unwrap(), text);
    }
}

#[test]
fn a_node_that_is_down_refuses_and_its_guests_stay_listed() {
    let cluster = "guests: [{vmid: 100, running: true, config: {onboot: 1}}]\ndurations: {copy_per_gib: 1.0e+9}";
    let pve = Pve::with(Options {
        listener_per_node: true,
        time_scale: 0.001,
        ..Pve::options(cluster)
    });
    assert_ne!(pve.fingerprints()[0], pve.fingerprints()[1]);
    pve.begin("POST 9000/clone newid=101 full=1");
    eventually(|| pve.state().volumes.len() == 4);
    pve.node_down("pve1").unwrap();
    assert!(pve.connect_to(&pve.urls()[0]).is_err());
    let via_pve2 = |line| {
        exchange(
            &mut pve.connect_to(&pve.urls()[1]).unwrap(),
            &pve.request(line),
        )
        .unwrap()
    };
    assert_eq!(via_pve2("GET 100/config").status, 595);
    assert_eq!(
        row(&via_pve2("GET /nodes").data(), "node", "pve1")["status"],
        "offline"
    );
    assert_eq!(
        row(&via_pve2("GET /cluster/resources").data(), "vmid", 100)["node"],
        "pve1"
    );
    pve.node_up("pve1").unwrap();
    assert_eq!(pve.ok("GET 100/status/current")["status"], "running");
    assert_eq!(pve.state().locks(), [(101, "clone")]);
}

#[test]
fn a_hook_runs_at_its_request_and_may_change_the_cluster() {
    let pve = Pve::instant("guests: [{vmid: 100}]");
    let control = Control::clone(&pve);
    pve.hook(2, When::Before, move || {
        control.move_guest(100, "pve3").unwrap()
    });
    assert_eq!(
        [(); 2].map(|()| pve.send("GET 100/config").status),
        [200, 500]
    );
    assert!(pve.writes().is_empty());
}
