//! `pvbook ls`.

use serde_json::{Value, json};

use crate::fleet::lab::Lab;
use crate::support::{Project, Ran};

const GUESTS: &str = "
pools: {prod: {}, empty: {}}
guests:
  - {vmid: 110, name: dhcp, node: pve2, running: true, pool: prod, behaviour: {address: 192.0.2.77, extra_interfaces: [docker0]},
     config: {agent: 1, net0: 'virtio,bridge=vmbr0', tags: 'db;eu'}}
  - {vmid: 111, name: silent, node: pve2, running: true, config: {net0: 'virtio,bridge=vmbr0', tags: eu}}
  - {vmid: 200, name: proxy, type: lxc, node: pve3, config: {net0: 'name=eth0,bridge=vmbr0,ip=192.0.2.80/24'}}
";
const WEB1: &str = "web1: {pve_vmid: 101, pve_node: pve1, pve_fleet: web}";
const WEB2: &str = "web2: {pve_vmid: 102, pve_node: pve3, pve_fleet: web}";

/// The fleet `web`, where web1 awaits a reboot and web2 has lost its host, beside [`GUESTS`].
fn fleet() -> Lab {
    let lab = Lab::new(GUESTS).hosts(&format!("{WEB1}, {WEB2}"));
    let tasks = "
        - vm_clone: {template: debian-12, full: true, ipconfig0: 'ip=192.0.2.{{ pve_vmid }}/24'}
        - vm_power: {state: started}
        - {vm_config: {sockets: 2}, when: pve_vmid == 101}
    ";
    lab.apply(tasks).success();
    lab.hosts(WEB1)
}

fn ls(lab: &Lab, flags: &str) -> Ran {
    lab.without_writes(|| lab.project.run(&format!("ls {flags}")))
}

fn rows(lab: &Lab, flags: &str) -> Vec<Value> {
    let ran = ls(lab, &format!("--output json {flags}")).success();
    let parse = |line| serde_json::from_str(line).unwrap();
    ran.stdout.lines().map(parse).collect()
}

fn column(rows: &[Value], key: &str) -> Value {
    rows.iter().map(|row| row[key].clone()).collect()
}

#[test]
fn ls_shows_each_guest_s_address_fleet_template_reboot_and_whether_it_is_an_orphan() {
    let lab = fleet();
    let table = "\
VMID  NAME       TYPE  NODE  STATUS    ADDRESS      FLEET  TEMPLATE   REBOOT   ORPHAN
101   web1       qemu  pve1  running   192.0.2.101  web    debian-12  pending  no
102   web2       qemu  pve3  running   192.0.2.102  web    debian-12  -        yes
110   dhcp       qemu  pve2  running   192.0.2.77   -      -          -        -
111   silent     qemu  pve2  running   ?            -      -          -        -
200   proxy      lxc   pve3  stopped   192.0.2.80   -      -          -        -
9000  debian-12  qemu  pve1  template  -            -      -          -        -
";
    let ran = ls(&lab, "-i inventory").success();
    assert_eq!((ran.stdout.as_str(), ran.stderr.as_str()), (table, ""));
    let listed = rows(&lab, "-i inventory");
    let expected = json!({
        "vmid": 102, "name": "web2", "type": "qemu", "node": "pve3", "status": "running", "is_template": false,
        "address": "192.0.2.102", "addresses": ["192.0.2.102"], "fleet": "web", "template": "debian-12",
        "template_vmid": 9000, "reboot_pending": false, "orphan": true, "pool": null, "tags": [],
        "cluster": lab.sim.url(), "unknown": [],
    });
    assert_eq!(listed[1], expected);
    assert_eq!(
        column(&listed, "orphan"),
        json!([false, true, false, false, false, false])
    );

    // Only an inventory that names the fleet makes an orphan.
    assert_eq!(
        column(&rows(&lab, "--fleet web"), "orphan"),
        json!([false, false])
    );
    let other = rows(&lab, "--fleet web -i inventory -e pve_fleet=db");
    assert_eq!(column(&other, "orphan"), json!([false, false]));

    lab.sim.node_down("pve3").unwrap();
    let lab = lab.hosts(&format!("{WEB1}, proxy: {{pve_vmid: 200}}"));
    let listed = rows(&lab, "-i inventory --node pve3");
    assert_eq!(column(&listed, "orphan"), json!([null, false]));
}

#[test]
fn ls_filters_by_fleet_tag_pool_and_node() {
    let lab = fleet();
    for (flags, vmids) in [
        ("--fleet web", json!([101, 102])),
        ("--fleet db", json!([])),
        ("--tag EU", json!([110, 111])),
        ("--tag e", json!([])),
        ("--pool prod", json!([110])),
        ("--pool empty", json!([])),
        ("--node pve2,pve3", json!([102, 110, 111, 200])),
        ("--node pve3 --fleet web --fleet db", json!([102])),
    ] {
        assert_eq!(column(&rows(&lab, flags), "vmid"), vmids, "{flags}");
    }
    ls(&lab, "--node pve9")
        .exits(1)
        .says("no node `pve9`")
        .says("pve1, pve2, pve3");
    ls(&lab, "--pool prd").exits(1).says("no pool `prd`");
}

#[test]
fn ls_says_what_it_cannot_know_of_a_node_that_is_down() {
    for is_powered_off in [true, false] {
        let lab = Lab::new(GUESTS);
        if is_powered_off {
            lab.sim.node_down("pve2").unwrap();
        } else {
            lab.sim.node_unreachable("pve2").unwrap();
        }
        let listed = rows(&lab, "");
        assert_eq!(
            column(&listed, "status"),
            json!(["unknown", "unknown", "stopped", "stopped"])
        );
        let unknown = listed[0]["unknown"].as_array().unwrap();
        for key in ["status", "address", "fleet", "template", "reboot_pending"] {
            assert!(unknown.contains(&key.into()), "{key}");
        }
        ls(&lab, "--fleet web")
            .success()
            .says("node pve2 is down")
            .says("--fleet may leave some out");
    }
}

#[test]
fn ls_goes_on_past_a_guest_or_an_agent_that_cannot_be_read() {
    let lab = Lab::new(GUESTS);
    lab.inject("500=broken,path=/200/pending")
        .inject("slow=100000,path=/agent/");
    let ran = ls(&lab, "--agent-timeout 1").success();
    let ran = ran.says("guest 200: ").says("no address yet from 1 guest");
    assert_eq!(ran.stdout.lines().count(), 5);
    lab.inject("595,times=always");
    assert_eq!(
        ls(&lab, "").exits(1).says("cannot list the guests").stdout,
        ""
    );
}

#[test]
fn a_guest_s_text_cannot_act_on_the_terminal() {
    let lab = Lab::new(GUESTS);
    let text = "a\u{1b}[2J\u{9b}b\u{202e}c";
    let marker = format!("[//]: # (pvbook v1 vmid=111 fleet={text} from=9 from.name={text})");
    lab.sim
        .edit_config(111, "description", Some(&marker))
        .unwrap();
    lab.sim
        .edit_config(111, "name", Some("two\nlines"))
        .unwrap();
    for flags in ["", "--output json"] {
        let ran = ls(&lab, &format!("--tag eu {flags}")).success().says("[2J");
        assert!(ran.stdout.is_ascii() && !ran.contains("\u{1b}"), "{ran}");
        ran.says("two\\nlines");
    }
    assert_eq!(rows(&lab, "--tag eu")[1]["fleet"], text);
}

#[test]
fn ls_costs_one_request_for_each_guest_that_it_lists() {
    let guest = |n: u32| json!({"vmid": 1000 + n, "name": format!("vm{n}"), "node": format!("pve{}", n % 3 + 1)});
    let lab = Lab::new(&json!({"guests": (0..300).map(guest).collect::<Value>()}).to_string());
    // The cluster's list, and each node's VMs and containers.
    let lists = 1 + 3 * 2;
    for (flags, guests) in [("", 301), ("--node pve2", 100)] {
        let (ran, requests) = lab.recording(|| ls(&lab, flags).success());
        assert_eq!(
            (ran.stdout.lines().count(), requests.len()),
            (1 + guests, lists + guests)
        );
    }
}

#[test]
fn ls_lists_each_cluster_once_and_minds_which_one_a_fleet_is_on() {
    let lab = fleet();
    let other = Lab::new(
        "guests: [{vmid: 102, name: theirs, config: {description: '[//]: # (pvbook v1 vmid=102 made fleet=web)'}}]",
    );
    let (url, token, fingerprint) = (other.sim.url(), other.sim.token(), other.sim.fingerprint());
    let lab = lab.hosts(&format!(
        "{WEB1}, same: {{pve_request_limit: 2}}, \
         far: {{pve_url: '{url}', pve_token: '{token}', pve_fingerprint: '{fingerprint}'}}"
    ));
    let listed = rows(&lab, "-i inventory --fleet web");
    assert_eq!(column(&listed, "name"), json!(["web1", "web2", "theirs"]));
    assert_eq!(column(&listed, "orphan"), json!([false, true, false]));
    ls(&lab, "-i inventory").success().says("CLUSTER").says(url);
}

#[test]
fn ls_lists_a_simulated_cluster_and_names_a_linked_clone_s_template() {
    let project = Project::new();
    project
        .run("exec vm_clone name=a template=debian-12 node=pve1 --sim-state state")
        .success();
    let ran = project.run("ls --sim-state state --output json").success();
    let first: Value = serde_json::from_str(ran.stdout.lines().next().unwrap()).unwrap();
    assert_eq!(
        (&first["name"], &first["template"]),
        (&json!("a"), &json!("debian-12"))
    );
}
