//! Waiting for a guest (field cases E4 to E6).

use super::lab::{Lab, with_web1};

fn running(config: &str, behaviour: &str) -> Lab {
    Lab::new(&with_web1(
        config,
        &format!("running: true, behaviour: {{{behaviour}}}"),
    ))
}

#[test]
fn e4_the_address_is_that_of_net0s_mac_and_becomes_the_hosts() {
    let lab = running(
        "",
        "extra_interfaces: [docker0, cni0], address: 198.51.100.7",
    );
    let ran = lab
        .apply("- vm_wait:\n- {name: show, debug: {var: ansible_host}}")
        .success();
    assert_eq!(
        ran.task("web1", "vm_wait").result["address"],
        "198.51.100.7"
    );
    assert_eq!(
        ran.task("web1", "show").result["ansible_host"],
        "198.51.100.7"
    );
    assert_eq!(lab.sent("GET", "/network-get-interfaces"), 1);
    let lab = lab.hosts("web1: {pve_vmid: 101, ansible_host: web1.example.com}");
    assert_eq!(
        lab.run().success().task("web1", "show").result["ansible_host"],
        "web1.example.com"
    );
}

#[test]
fn e5_an_ipv6_only_guest_gives_its_global_address() {
    let ran = running("", "ipv6_only: true").apply("- vm_wait:").success();
    assert!(
        ran.task("web1", "vm_wait").result["address"]
            .as_str()
            .unwrap()
            .starts_with("2001:db8:"),
        "{ran}"
    );
}

#[test]
fn e5_a_guest_with_no_agent_is_a_bounded_wait_and_a_clear_message() {
    running("", "no_agent: true")
        .apply("- vm_wait: {timeout: 1}")
        .exits(2)
        .says("timed out")
        .says("qemu-guest-agent");
    running("agent: ~", "")
        .apply("- vm_wait:")
        .exits(2)
        .says("agent: true");
    let fixed = running("agent: ~, ipconfig0: ip=192.0.2.8/24", "")
        .apply("- vm_wait:")
        .success();
    assert_eq!(fixed.task("web1", "vm_wait").result["address"], "192.0.2.8");
}

#[test]
fn e6_a_refused_agent_call_names_the_privilege_at_once() {
    let login = "login: ci@pve!t\nusers: {ci@pve: {tokens: {t: {privsep: false}}}}\n\
                 roles: {Look: [VM.Audit]}\nacl: [{path: /, to: ci@pve, role: Look}]\n";
    let lab = Lab::new(&format!("{login}{}", with_web1("", "running: true")));
    lab.apply("- vm_wait:").exits(2).says("VM.GuestAgent.Audit");
    assert_eq!(lab.sent("GET", "/network-get-interfaces"), 1);
}

#[test]
fn cloud_init_is_waited_for_and_its_failure_reported() {
    let boot = "- vm_power: {state: started}\n- vm_wait: {for: cloud_init, timeout: '{{ limit | default(200) }}'}";
    let lab = |outcome| {
        Lab::new(&with_web1(
            "",
            &format!("behaviour: {{cloud_init: {outcome}}}"),
        ))
    };
    lab("done").apply(boot).success();
    lab("error").apply(boot).exits(2).says("reports `error`");
    lab("hangs")
        .play(boot)
        .run_with("-e limit=2")
        .exits(2)
        .says("timed out");
}

#[test]
fn a_port_is_waited_for() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let lab = running("agent: ~, ipconfig0: ip=127.0.0.1/8", "");
    lab.apply(&format!(
        "- vm_wait: {{port: {}, timeout: 1}}",
        listener.local_addr().unwrap().port()
    ))
    .success();
    drop(listener);
    lab.run().exits(2).says("to open");
}
