//! Which address a range gives, and what it costs.

use super::{RANGE, clone_in_range, host_numbers, vm, with_guests};
use crate::fleet::lab::Lab;

const ARCHIVE: &str = "files: [{volid: 'local:vztmpl/debian.tar.zst', content: x}]\n";

fn configure(range: &str) -> String {
    format!("- vm_config: {{ipconfig0: 'ip={range}'}}")
}

#[test]
fn hosts_get_the_lowest_free_addresses_and_keep_them() {
    let container = "{vmid: 302, type: lxc, name: dns, node: pve2, running: true, \
        config: {rootfs: 'ceph:2', net0: 'name=eth0,bridge=vmbr0,ip=192.0.2.15/24'}, \
        pending: {net0: 'name=eth0,bridge=vmbr0,ip=192.0.2.14/24'}}";
    let cluster = with_guests(&[
        vm(301, "stopped", 10, "", "node: pve3"),
        container.to_owned(),
        vm(303, "elsewhere", 17, ",tag=20", ""),
        vm(304, "unplugged", 18, ",link_down=1", ""),
    ]);
    let lab = Lab::new(&cluster).numbered(3);
    // The nodes have .11 to .13.
    let task = "- vm_clone: {template: debian-12, ipconfig0: {ip: 192.0.2.9-192.0.2.30/24, gw: 192.0.2.16}}";
    lab.play(task).plan("").success().says("192.0.2.17/24");
    lab.run().success();
    assert_eq!(host_numbers(&lab, 101..=103), [9, 17, 19]);

    lab.sim.remove_guest(301).unwrap();
    lab.settled();
    let lab = lab.numbered(4);
    lab.run().success();
    assert_eq!(host_numbers(&lab, 101..=104), [9, 17, 19, 10]);
}

#[test]
fn every_module_that_sets_addresses_takes_a_range() {
    let base = "guests: [{vmid: 900, type: lxc, name: base, config: {template: 1, rootfs: 'ceph:2', unprivileged: 1}}]\n";
    let lab = Lab::new(&format!("{ARCHIVE}{base}"));
    let nic = format!("'name=eth0,bridge=vmbr0,ip={RANGE}'");
    let ipconfig = format!("ipconfig0: 'ip={RANGE}'");
    let archive = "ostemplate: 'local:vztmpl/debian.tar.zst', storage: ceph";
    lab.apply(&format!(
        "
        - vm_create: {{vmid: 201, name: a, net0: {{bridge: vmbr0}}, ide2: 'ceph:cloudinit', {ipconfig}}}
        - vm_clone: {{vmid: 202, name: b, template: debian-12}}
        - vm_config: {{vmid: 202, name: b, {ipconfig}}}
        - ct_create: {{vmid: 203, name: c, {archive}, net0: {nic}}}
        - ct_clone: {{vmid: 204, name: d, template: base, net0: {nic}}}
        - ct_clone: {{vmid: 205, name: e, template: base}}
        - ct_config: {{vmid: 205, name: e, net0: {{bridge: vmbr0, ip: {RANGE}}}}}
        - proxmox_kvm: {{vmid: 206, name: f, node: pve1, ide: {{ide2: 'ceph:cloudinit'}}, net: {{net0: 'virtio,bridge=vmbr0'}}, ipconfig: {{{ipconfig}}}}}
        - proxmox: {{vmid: 207, hostname: g, node: pve1, {archive}, netif: {{net0: {nic}}}}}
        "
    ))
    .success();
    assert_eq!(host_numbers(&lab, 201..=207), Vec::from_iter(100..=106));
    lab.settled().never_says("ipconfig0");
}

#[test]
fn each_nic_and_ip_version_gets_an_address_of_its_own() {
    let other = "{vmid: 301, name: other, config: {net0: 'virtio,bridge=vmbr0', ipconfig0: 'ip6=2001:DB8:0::10/64'}}";
    let lab = Lab::new(&with_guests(&[other.to_owned()]));
    let both = format!("'ip={RANGE},ip6=2001:db8::10-2001:db8::ffff:ffff/64,gw6=2001:db8::11'");
    lab.apply(&format!(
        "- vm_clone: {{template: debian-12, net1: {{bridge: vmbr0}}, ipconfig0: {both}, ipconfig1: {both}}}"
    ))
    .success();
    assert_eq!(
        [lab.value(101, "ipconfig0"), lab.value(101, "ipconfig1")],
        [
            "ip=192.0.2.100/24,ip6=2001:db8::12/64,gw6=2001:db8::11",
            "ip=192.0.2.101/24,ip6=2001:db8::13/64,gw6=2001:db8::11"
        ]
    );
    lab.settled();
    let lab = lab.hosts("other: {pve_vmid: 301}");
    lab.play("- vm_config: {ipconfig0: {ip6: 2001:db8::1-2001:db8::ff/64}}")
        .settled();
}

#[test]
fn an_address_stays_under_a_new_prefix_or_vlan_unless_it_is_taken_there() {
    let cluster = with_guests(&[
        vm(101, "web1", 150, "", ""),
        vm(301, "other", 150, ",tag=30", ""),
    ]);
    let lab = Lab::new(&cluster);
    lab.apply(&configure("192.0.2.129-192.0.2.199/25"))
        .success();
    assert_eq!(lab.value(101, "ipconfig0"), "ip=192.0.2.150/25");
    for (tag, number) in [(20, 150), (30, 100)] {
        lab.apply(&format!(
            "- vm_config: {{net0: {{tag: {tag}}}, ipconfig0: {{ip: {RANGE}}}}}"
        ))
        .success();
        assert_eq!(host_numbers(&lab, [101]), [number]);
    }
}

#[test]
fn a_clone_does_not_keep_the_address_of_its_source() {
    let lab = Lab::new("").numbered(2);
    let address = Some("ip=192.0.2.100/24");
    lab.sim.edit_config(9000, "ipconfig0", address).unwrap();
    lab.apply("- vm_clone: {template: debian-12}").success();
    assert_eq!(host_numbers(&lab, 101..=102), [100, 100]);
    lab.apply(&configure(RANGE)).success();
    let lab = lab.numbered(4);
    lab.apply(&clone_in_range()).success();
    assert_eq!(host_numbers(&lab, 101..=104), [101, 102, 103, 104]);
    assert!(!lab.value(101, "description").contains("ip.inherited"));
}

#[test]
fn an_address_that_a_running_vm_keeps_until_its_restart_is_not_handed_out() {
    let lab = Lab::new(&with_guests(&[vm(301, "old", 100, "", "running: true")])).numbered(1);
    let old = "vmid: 301, name: old";
    lab.apply(&format!(
        "- vm_config: {{{old}, ipconfig0: ip=192.0.2.50/24}}\n- cloudinit_regen: {{{old}}}\n{}",
        clone_in_range()
    ))
    .success();
    lab.apply(&format!("- vm_power: {{{old}, state: rebooted}}"))
        .success();
    let lab = lab.numbered(2);
    lab.apply(&clone_in_range()).success();
    assert_eq!(host_numbers(&lab, 101..=102), [101, 100]);
}

#[test]
fn an_address_that_a_raw_call_sets_during_the_run_is_not_handed_out() {
    let lab = Lab::new(&with_guests(&[vm(301, "other", 50, "", "")]));
    lab.apply(&format!(
        "{}
- pve_api: {{method: PUT, path: /nodes/pve1/qemu/301/config, params: {{ipconfig0: ip=192.0.2.101/24}}}}
- vm_clone: {{vmid: 102, name: web2, template: debian-12, ipconfig0: {{ip: {RANGE}}}}}",
        clone_in_range()
    ))
    .success();
    assert_eq!(host_numbers(&lab, [101, 301, 102]), [100, 101, 102]);
}

#[test]
fn a_range_that_gives_no_address_is_refused_at_its_argument() {
    let lab = Lab::new(&with_guests(&[vm(301, "other", 100, "", "")])).numbered(2);
    for (ipconfig, problem) in [
        (
            "ip: 192.0.2.100-192.0.2.101/24",
            "every address of 192.0.2.100-192.0.2.101/24 on vmbr0 is in use",
        ),
        ("ip: 192.0.2.199-192.0.2.100/24", "ends before it begins"),
        ("ip: 192.0.2.100-199/24", "two whole addresses"),
        ("ip: 192.0.2.100-192.0.2.199", "one prefix length"),
        ("ip: 192.0.2.100-192.0.2.199/33", "one prefix length"),
        (
            "ip: 192.0.2.100-192.0.2.199/25",
            "does not fit into one subnet",
        ),
        ("ip: 192.0.2.255-192.0.2.255/24", "broadcast address"),
        ("ip: '192.0.2.100-2001:db8::1/64'", "one IP version"),
        ("ip: '2001:db8::1-2001:db8::9/64'", "go into `ip6`"),
        ("ip6: 192.0.2.100-192.0.2.199/24", "go into `ip`"),
    ] {
        lab.play(&format!(
            "- vm_clone:\n    template: debian-12\n    ipconfig0: {{{ipconfig}}}"
        ));
        let ran = lab.without_writes(|| lab.command("run", "").run());
        assert_ne!(ran.code, Some(0), "{ran}");
        ran.says(problem).says("site.yml:7:");
    }
    lab.refuses(&format!(
        "- vm_clone: {{template: debian-12, ipconfig1: {{ip: {RANGE}}}}}"
    ))
    .says("has no net1 on a bridge");
    lab.refuses(&format!(
        "- vm_config: {{vmid: 9000, name: debian-12, allow_template: true, ipconfig0: {{ip: {RANGE}}}}}"
    ))
    .says("a template takes no address from a range");
}

#[test]
fn a_rollout_reads_each_guest_a_fixed_number_of_times_and_a_rerun_only_its_own() {
    let others: Vec<_> = (0..30)
        .map(|n| vm(300 + u32::from(n), &format!("other{n}"), 20 + n, "", ""))
        .collect();
    let lab = Lab::new(&with_guests(&others)).numbered(12);
    lab.play(&clone_in_range());
    let rolling = lab.project.read("site.yml");
    let rolling = rolling.replace("  tasks:", "  serial: 1\n  tasks:");
    lab.project.write("site.yml", &rolling);
    let (_, requests) = lab.recording(|| lab.run().success());
    assert_eq!(host_numbers(&lab, 101..=112), Vec::from_iter(100..=111));
    let reads_of = |vmid: u32| {
        let path = format!("/{vmid}/pending");
        let reads = requests.iter().filter(|read| read.path.ends_with(&path));
        reads.count()
    };
    // Once for the check before the play, and once under the network's lease.
    assert_eq!(reads_of(300), 2);
    assert!(reads_of(101) <= 6, "{}", reads_of(101));

    let (_, with_range) = lab.play(&clone_in_range()).recording(|| lab.settled());
    lab.play("- vm_clone: {template: debian-12}");
    let (_, without) = lab.recording(|| lab.settled());
    assert_eq!(with_range.len(), without.len());
}
