//! What a rollout costs in requests and connections. Counts are stable where times are not; `benches/` has the times.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write, copy};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;

use pvbook_sim::Options;

use super::lab::Lab;

const FLEET: &str = "
    - vm_clone: {template: debian-12}
    - vm_config: {cores: 2, memory: 2048, ciuser: admin}
    - disk_resize: {disk: scsi0, size: 10G}
    - vm_power: {state: started}
";
const VMS: usize = 50;

#[test]
fn a_vm_costs_seventeen_requests_and_an_unchanged_one_a_single_read() {
    let hosts: Vec<_> = (0..VMS)
        .map(|n| format!("vm{n}: {{pve_vmid: {}}}", 100 + n))
        .collect();
    let lab = Lab::start(Options {
        time_scale: 0.02,
        ..Lab::options("")
    })
    .hosts(&hosts.join(", "));
    lab.play(FLEET);
    let (_, first) = lab.recording(|| lab.run().success());
    assert!(first.len() <= VMS * 17, "{}", first.len());
    // Polls of tasks vary with the machine's speed. The rest is 15 for each VM, and reads that the hosts share.
    let steady = first
        .iter()
        .filter(|request| !request.path.contains("/tasks"))
        .count();
    assert!(steady <= VMS * 15 + 36, "{steady}");
    // PVE ends a connection after each write, and the next one resumes its TLS session.
    assert!(
        lab.sim.full_handshakes() <= (VMS / 2 + 15) as u64,
        "{}",
        lab.sim.full_handshakes()
    );
    let (_, again) = lab.recording(|| lab.settled());
    assert!(again.len() <= VMS + 12, "{}", again.len());
    let (_, planned) = lab.recording(|| lab.plan("--exit-code").success());
    assert!(planned.len() <= VMS + 12, "{}", planned.len());
}

/// The requests to make three VMs, and to run again. Polls of tasks and of a booting guest's agent vary with
/// the machine's speed, so repeats of those are left out.
fn costs(tasks: &str) -> [usize; 2] {
    let lab = Lab::new("").numbered(3);
    lab.play(tasks);
    let runs = [
        lab.recording(|| lab.run().success()),
        lab.recording(|| lab.run().success()),
    ];
    assert_eq!(runs[1].0.changed(), 0);
    runs.map(|(_, requests)| {
        let is_poll = |path: &&str| path.contains("/tasks/") || path.contains("/agent/");
        let paths = requests.iter().map(|request| request.path.as_str());
        let (polls, others): (Vec<_>, Vec<_>) = paths.partition(is_poll);
        others.len() + BTreeSet::from_iter(polls).len()
    })
}

#[test]
fn vm_costs_fewer_requests_than_the_tasks_that_it_stands_for() {
    let separate = costs(
        r##"
        - snippet_upload: {storage: cephfs, filename: v.yml, content: "#cloud-config\npackages: [git]\n"}
        - vm_clone: {template: debian-12, cores: 2, cicustom: {vendor: "cephfs:snippets/v.yml"}}
        - disk_resize: {disk: scsi0, size: 10G}
        - cloudinit_regen:
        - vm_power: {state: started}
        - vm_power: {state: rebooted, only_if_needed: true}
        - vm_wait: {for: cloud_init}
        "##,
    );
    let whole = costs(
        "- vm: {template: debian-12, cores: 2, disks: {scsi0: {size: 10G}}, \
         vendor_data: {packages: [git]}, allow: [reboot]}",
    );
    println!("{whole:?} requests against {separate:?}");
    let is_fewer = whole.iter().zip(separate).all(|(one, other)| *one < other);
    assert!(is_fewer, "{whole:?} against {separate:?}");
}

#[test]
fn statuses_from_a_nodes_list_tell_paused_stopped_and_ha_guests_apart() {
    let guests = (101..=120).map(|vmid| {
        let state = match vmid {
            118 => "running: false",
            119 => "running: false, ha: stopped",
            _ => "running: true",
        };
        format!("{{vmid: {vmid}, name: vm{vmid}, {state}, config: {{scsi0: 'ceph:4'}}}}")
    });
    let hosts = (101..=120).map(|vmid| format!("vm{vmid}: {{pve_vmid: {vmid}}}"));
    let lab = Lab::new(&format!(
        "guests: [{}]",
        guests.collect::<Vec<_>>().join(", ")
    ))
    .hosts(&hosts.collect::<Vec<_>>().join(", "));
    lab.apply(
        "- {pve_api: {method: POST, path: /nodes/pve1/qemu/120/status/suspend}, run_once: true}",
    )
    .success();
    assert!(lab.guest(120).paused);

    lab.play("- vm_power: {state: started}");
    let (plan, requests) = lab.recording(|| lab.plan("").success());
    plan.says("3 to change");
    let was_asked = |vmid: u32| {
        let path = format!("/{vmid}/status/current");
        requests.iter().any(|request| request.path.ends_with(&path))
    };
    assert!(was_asked(119) && !was_asked(117));

    lab.run().success();
    for vmid in 101..=120 {
        let guest = lab.guest(vmid);
        assert!(guest.running && !guest.paused, "{vmid}");
    }
}

#[test]
fn requests_go_through_the_proxy_that_the_environment_names() {
    let lab = Lab::new("");
    let server = lab.sim.url().trim_start_matches("https://").to_owned();
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://me:pw@{}", proxy.local_addr().unwrap());
    let (heard, heads) = mpsc::channel();
    // Whatever name it is asked for, this proxy leads to the simulator.
    std::thread::spawn(move || {
        for mut client in proxy.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            heard
                .send(
                    lines
                        .take_while(|line| !line.is_empty())
                        .collect::<Vec<_>>()
                        .join("\n"),
                )
                .unwrap();
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            let server = TcpStream::connect(&server).unwrap();
            let back = (server.try_clone().unwrap(), client.try_clone().unwrap());
            for (mut from, mut to) in [(client, server), back] {
                std::thread::spawn(move || copy(&mut from, &mut to));
            }
        }
    });
    let run = lab
        .play("- vm_clone: {template: debian-12}")
        .command("run", "");
    run.env("PVE_URL", "pve1.invalid")
        .env("HTTPS_PROXY", &url)
        .run()
        .success();
    assert_eq!(lab.vmids(), [101]);
    let head = heads.recv().unwrap();
    assert!(
        head.starts_with("CONNECT pve1.invalid:8006 ") && head.contains("Basic bWU6cHc="),
        "{head}"
    );
}
