//! One run writes to a fleet at a time.

use pvbook_sim::{Options, Request};
use rustix::process::Signal;

use super::sweep::{Rules, Scenario, sweeps};
use crate::fleet::lab::{Lab, with_web1};
use crate::support::{Ran, Running, eventually, repository};

const WEB1: &str = "web1: {pve_vmid: 101, pve_node: pve1, pve_fleet: web}";
const TWO_GUESTS: &str = "guests: [{vmid: 101, name: web1}, {vmid: 102, name: db1}]";
const TWO_FLEETS: &str =
    "web1: {pve_vmid: 101, pve_fleet: web}, db1: {pve_vmid: 102, pve_fleet: db}";
/// Holds a run until the test makes the file that the variable `gate` names.
const GATE: &str = "wait_for: {path: '{{ playbook_dir }}/{{ gate }}'}, delegate_to: localhost";
/// The lease then lasts 3 s.
const SHORT_LEASE: &str = "-e pve_retry_timeout=9";
const WAITING: &str = "waiting for the lease of the fleet `web`, held by ";

pub fn is_about_lease(request: &Request) -> bool {
    request.path.starts_with("/nodes/localhost/qemu/8")
        && request.path.contains("/firewall/aliases")
}

/// For a key of the simulator's `State::objects`.
pub fn is_lease(object: &str) -> bool {
    object.starts_with("firewall/guest/8") && object.contains("/aliases/pvbook-")
}

pub fn leases(lab: &Lab) -> Vec<String> {
    let objects = lab.sim.state().objects.into_iter();
    objects
        .filter_map(|(name, value)| is_lease(&name).then_some(value))
        .collect()
}

/// Asserts that each of a run's writes lies between taking the lease and giving it back.
#[track_caller]
pub fn assert_written_under_lease(requests: &[Request]) {
    let writes: Vec<_> = requests
        .iter()
        .filter(|request| request.is_write())
        .collect();
    let [first, work @ .., last] = &writes[..] else {
        panic!("too few writes: {writes:#?}");
    };
    assert!(
        is_about_lease(first) && first.method == "POST",
        "{writes:#?}"
    );
    assert!(
        is_about_lease(last) && last.method == "DELETE",
        "{writes:#?}"
    );
    assert!(
        work.iter().any(|write| !is_about_lease(write)),
        "{writes:#?}"
    );
}

/// Each node has its own port.
fn lab(cluster: &str, hosts: &str) -> Lab {
    let options = Options {
        listener_per_node: true,
        ..Lab::options(cluster)
    };
    Lab::start(options).hosts(hosts)
}

/// A play that sets `cores`, waits at its gate, and sets `sockets`.
fn two_writes() -> Lab {
    let lab = lab(&with_web1("", ""), WEB1);
    lab.play(&format!(
        "- vm_config: {{cores: '{{{{ n }}}}'}}\n- {{{GATE}}}\n- vm_config: {{sockets: '{{{{ n }}}}'}}"
    ));
    lab
}

/// Starts a run through the node `n`, with the variable `n` and the gate of that name.
fn start(lab: &Lab, n: usize, flags: &str) -> Running {
    let run = lab.project.interruptible(&format!(
        "run site.yml -i inventory -e n={n} -e gate=gate{n} {flags}"
    ));
    run.env("PVE_URL", &lab.sim.urls()[n - 1]).json().spawn()
}

fn open_gate(lab: &Lab, n: usize) {
    lab.project.write(&format!("gate{n}"), "");
}

/// Starts run 2 of [`two_writes`], and returns once it holds the lease and stands at its gate.
fn start_holder(lab: &Lab, flags: &str) -> Running {
    let mut holder = start(lab, 2, flags);
    holder.wait_for("\"status\":\"changed\"");
    assert_eq!(leases(lab).len(), 1);
    holder
}

fn cores_and_sockets(lab: &Lab) -> [String; 2] {
    ["cores", "sockets"].map(|key| lab.value(101, key))
}

/// The role of the first rollout's guide, granted on `path`.
fn least_privilege(path: &str) -> String {
    let guide = std::fs::read_to_string(repository("docs/first-rollout.md")).unwrap();
    let privileges = guide.split('"').nth(1).unwrap().replace('\\', "");
    let privileges: Vec<_> = privileges.split_whitespace().collect();
    format!(
        "users: {{pvbook@pve: {{tokens: {{ci: {{privsep: false}}}}}}}}\nroles: {{pvbook: {privileges:?}}}\n\
         acl: [{{path: {path}, to: pvbook@pve, role: pvbook}}]\nlogin: pvbook@pve!ci\n"
    )
}

#[test]
fn the_first_run_of_a_fleet_holds_its_lease_with_the_least_privileges_and_leaves_nothing() {
    let lab = lab(&least_privilege("/"), WEB1);
    let before = lab.sim.state().objects;
    lab.play("- vm_clone: {template: debian-12, cores: 2}");
    lab.plan("").success().never_says("lease");
    lab.without_writes(|| lab.run_with("--check").success());
    let (ran, requests) = lab.recording(|| lab.run().success());
    assert_written_under_lease(&requests);
    assert_eq!(ran.never_says("lease").changed(), 1);
    assert_eq!(lab.sim.state().objects, before);

    let (_, requests) = lab.recording(|| lab.settled());
    assert!(!requests.iter().any(is_about_lease));
    // Runs of different releases must meet at the same alias.
    let taken = lab.sim.writes().remove(0);
    assert_eq!(
        (taken.path.as_str(), taken.param("name")),
        (
            "/nodes/localhost/qemu/884808879/firewall/aliases",
            Some("pvbook-web-4b5e57f6eb2f")
        )
    );
}

#[test]
fn a_host_in_no_fleet_takes_no_lease() {
    let lab = Lab::new(&with_web1("", ""));
    assert_eq!(lab.apply("- vm_config: {cores: 2}").success().changed(), 1);
    assert!(!lab.sim.requests().iter().any(is_about_lease));
}

#[test]
fn a_login_that_cannot_take_the_lease_is_refused_and_told_the_grant() {
    let lab = lab(&(least_privilege("/vms/101") + &with_web1("", "")), WEB1);
    lab.refuses("- vm_config: {cores: 2}")
        .says("pveum acl modify /vms/884808879 --users 'pvbook@pve' --roles pvbook-lease");
    let role = [
        ("roleid", "pvbook-lease"),
        ("privs", "VM.Audit,VM.Config.Network"),
    ];
    lab.sim.api("POST", "/access/roles", &role).unwrap();
    let grant = [
        ("path", "/vms/884808879"),
        ("users", "pvbook@pve"),
        ("roles", "pvbook-lease"),
    ];
    lab.sim.api("PUT", "/access/acl", &grant).unwrap();
    assert_eq!(lab.run().success().changed(), 1);
}

#[test]
fn a_second_run_says_who_holds_the_lease_and_writes_after_the_first() {
    let lab = two_writes();
    let holder = start_holder(&lab, "");
    open_gate(&lab, 3);
    let mut waiter = start(&lab, 3, "");
    waiter
        .wait_for(WAITING)
        .says("(process ")
        .says("root@pam!sim");
    lab.plan("-e n=4 -e gate=gate3").success();
    assert_eq!(cores_and_sockets(&lab), ["2", ""]);

    open_gate(&lab, 2);
    holder.wait().success();
    waiter.wait().success();
    let writes = lab
        .sim
        .writes()
        .into_iter()
        .filter(|write| !is_about_lease(write));
    let mut entries: Vec<_> = writes.map(|write| write.entry).collect();
    entries.dedup();
    assert_eq!(entries, ["pve2", "pve3"]);
    assert_eq!(cores_and_sockets(&lab), ["3", "3"]);
    assert_eq!(leases(&lab), [""; 0]);
}

#[test]
fn a_run_that_has_waited_sees_the_guests_that_the_other_made() {
    let host = |name| format!("{name}: {{pve_fleet: web, pve_spread: fleet}}");
    let lab = lab("", &["a", "b", "c"].map(host).join(", "));
    let clone = "vm_clone: {template: debian-12, node: auto}";
    lab.play(&format!(
        "- {{{clone}, when: \"n | int == 3 or inventory_hostname == 'a'\"}}\n- {{{GATE}}}\n\
         - {{{clone}, when: n | int == 2}}"
    ));
    let holder = start_holder(&lab, "-l a,b");
    // Before its wait, this run has chosen the same node and id for `c` as the holder will for `b`.
    open_gate(&lab, 3);
    let mut waiter = start(&lab, 3, "-l c");
    waiter.wait_for(WAITING);
    let mut twin = start(&lab, 1, "-l b -e n=3 -e gate=gate3");
    twin.wait_for(WAITING);

    open_gate(&lab, 2);
    assert_eq!(holder.wait().success().changed(), 2);
    assert_eq!(waiter.wait().success().changed(), 1);
    assert_eq!(twin.wait().success().changed(), 0);
    let mut nodes: Vec<_> = lab
        .vmids()
        .iter()
        .map(|vmid| lab.guest(*vmid).node)
        .collect();
    nodes.sort();
    assert_eq!(nodes, ["pve1", "pve2", "pve3"]);
    assert_eq!(lab.sent("POST", "/clone"), 3);
}

#[test]
fn runs_on_different_fleets_do_not_wait_for_each_other() {
    let lab = lab(TWO_GUESTS, TWO_FLEETS);
    lab.play(&format!("- vm_config: {{cores: 2}}\n- {{{GATE}}}"));
    let _holder = start_holder(&lab, "-l web1");
    open_gate(&lab, 3);
    start(&lab, 3, "-l db1")
        .wait()
        .success()
        .never_says("lease");
    assert_eq!(lab.value(102, "cores"), "2");
}

#[test]
fn runs_over_two_fleets_in_opposite_order_both_finish() {
    let lab = lab(TWO_GUESTS, TWO_FLEETS);
    let play = |hosts, more| {
        format!(
            "- {{hosts: '{{{{ {hosts} }}}}', gather_facts: false, tasks: [{{vm_config: {{cores: '{{{{ n }}}}'}}}}, {more}]}}\n"
        )
    };
    let last = "{vm_config: {sockets: '{{ n }}'}}";
    let plays = play("one", format!("{{{GATE}}}"))
        + &play("other", last.into())
        + &play("one", last.into());
    lab.project.write("site.yml", &plays);
    let first = start_holder(&lab, "-e one=web1 -e other=db1");
    let mut second = start(&lab, 3, "-e one=db1 -e other=web1");
    second.wait_for("\"status\":\"changed\"");
    open_gate(&lab, 2);
    open_gate(&lab, 3);
    first.wait().success();
    second.wait().success();
    // `web` sorts after `db`, so its holder gave way and finished last.
    for vmid in [101, 102] {
        assert_eq!(
            [lab.value(vmid, "cores"), lab.value(vmid, "sockets")],
            ["2", "2"]
        );
    }
    assert_eq!(leases(&lab), [""; 0]);
}

#[test]
fn two_urls_of_one_cluster_share_the_lease() {
    let lab = lab(TWO_GUESTS, "");
    let urls = lab.sim.urls();
    let lab = lab.hosts(&format!(
        "web1: {{pve_fleet: web, pve_url: '{}'}}, db1: {{pve_fleet: web, pve_url: '{}'}}",
        urls[0], urls[1]
    ));
    let ran = lab.apply("- vm_config: {cores: 2}").success();
    assert_eq!(ran.never_says("held by").changed(), 2);
    assert_eq!(leases(&lab), [""; 0]);
}

#[test]
fn a_run_that_fails_gives_the_lease_back() {
    let lab = lab(&with_web1("", ""), WEB1);
    let (_, requests) = lab.recording(|| lab.apply("- vm_config: {cores: 2}\n- fail:").exits(2));
    assert_written_under_lease(&requests);
    assert_eq!(leases(&lab), [""; 0]);
}

#[test]
fn ctrl_c_gives_back_only_the_run_s_own_lease() {
    for signal in [Signal::INT, Signal::QUIT] {
        let lab = two_writes();
        let mut holder = start_holder(&lab, "");
        let mut waiter = start(&lab, 3, "");
        waiter.wait_for(WAITING);
        waiter.signal(signal);
        waiter.wait().exits(130);
        assert_eq!(leases(&lab).len(), 1);
        holder.signal(signal);
        holder.wait().exits(130);
        assert_eq!(leases(&lab), [""; 0]);
        assert_eq!(cores_and_sockets(&lab), ["2", ""]);
    }
}

#[test]
fn a_live_holder_keeps_the_lease_for_longer_than_it_lasts_unrenewed() {
    let lab = two_writes();
    let holder = start_holder(&lab, "-e pve_retry_timeout=24");
    start(&lab, 3, "-e pve_lock_timeout=10")
        .wait()
        .exits(2)
        .says("timed out after")
        .says(WAITING);
    open_gate(&lab, 2);
    holder.wait().success();
    assert_eq!(cores_and_sockets(&lab), ["2", "2"]);
}

/// Runs [`two_writes`] to its end, past a holder that renews no more.
fn take_over(lab: &Lab) -> Ran {
    open_gate(lab, 3);
    // A dead holder is waited out, however short the timeout is.
    let ran = start(lab, 3, "-e pve_lock_timeout=1").wait().success();
    assert_eq!(cores_and_sockets(lab), ["3", "3"]);
    ran
}

#[test]
fn a_dead_holder_s_lease_expires() {
    let lab = two_writes();
    start_holder(&lab, SHORT_LEASE).kill();
    take_over(&lab).says(WAITING);
    assert_eq!(leases(&lab), [""; 0]);
}

#[test]
fn a_suspended_holder_that_has_lost_the_lease_writes_no_more() {
    let lab = two_writes();
    let mut holder = start_holder(&lab, SHORT_LEASE);
    holder.signal(Signal::STOP);
    take_over(&lab);
    open_gate(&lab, 2);
    holder.signal(Signal::CONT);
    holder
        .wait()
        .exits(2)
        .says("has lost the lease of the fleet `web`");
    assert_eq!(cores_and_sockets(&lab), ["3", "3"]);
    assert_eq!(leases(&lab), [""; 0]);
}

#[test]
fn a_holder_that_cannot_renew_holds_its_writes_back_until_it_can() {
    let lab = two_writes();
    let mut holder = start_holder(&lab, SHORT_LEASE);
    lab.inject("595,method=PUT,path=/firewall/aliases/,times=always");
    // The pauses between this many tries add up to more than the 2 s for which a renewal allows writes.
    let refused = || {
        lab.sim
            .writes()
            .iter()
            .filter(|write| write.fault.is_some())
            .count()
    };
    eventually("the lease to run out", || refused() >= 10);
    open_gate(&lab, 2);
    holder.wait_for("the lease of the fleet `web` to be renewed");
    assert_eq!(cores_and_sockets(&lab), ["2", ""]);
    lab.sim.clear_faults();
    holder.wait().success();
    assert_eq!(cores_and_sockets(&lab), ["2", "2"]);
}

#[test]
fn a_write_that_has_queued_in_the_client_is_not_sent_once_the_lease_has_run_out() {
    let hosts = "web1: {pve_vmid: 101, pve_fleet: web}, db1: {pve_vmid: 102, pve_fleet: web}";
    let lab = lab(TWO_GUESTS, hosts);
    lab.play("- pve_api: {method: PUT, path: '/nodes/pve1/qemu/{{ pve_vmid }}/config', params: {cores: 2}}");
    // The first write keeps the node's only slot for longer than a renewal allows writes.
    lab.inject("595,method=PUT,path=/firewall/aliases/,times=always");
    lab.inject("slow=600,method=PUT,path=/config");
    let mut run = start(&lab, 2, &format!("{SHORT_LEASE} -e pve_request_limit=1"));
    run.wait_for("the lease of the fleet `web` to be renewed");
    assert_eq!(lab.sent("PUT", "/config"), 1);
    lab.sim.clear_faults();
    assert_eq!(run.wait().success().changed(), 2);
    assert_eq!(lab.sent("PUT", "/config"), 2);
}

#[test]
fn the_lease_waits_for_quorum_and_outlives_the_node_that_took_it() {
    let lab = two_writes();
    lab.sim.set_quorum(false);
    let urls = lab.sim.urls();
    let run = lab.command("run", "-e n=2 -e gate=gate2");
    let mut run = run
        .env("PVE_URL", format!("{},{}", urls[1], urls[2]))
        .json()
        .spawn();
    run.wait_for("no quorum");
    lab.sim.set_quorum(true);
    run.wait_for("\"status\":\"changed\"");
    let taken_at = lab.sim.writes().pop().unwrap().entry;
    lab.sim.node_down(&taken_at).unwrap();
    open_gate(&lab, 2);
    run.wait().success();
    assert_eq!(cores_and_sockets(&lab), ["2", "2"]);
    assert_eq!(leases(&lab), [""; 0]);
}

/// The pause is long enough for a renewal.
const UNDER_LEASE: Scenario = Scenario {
    cluster: "guests: [{vmid: 101, name: web1}]",
    hosts: WEB1,
    setup: None,
    tasks: "- vm_config: {cores: 2}\n- pause: {seconds: 1}\n- vm_config: {sockets: 2}",
    variables: "",
};

sweeps! {
    lease: UNDER_LEASE, Rules::USUAL, 13;
}
