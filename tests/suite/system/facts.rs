use serde_json::{Value, json};

use super::root;
use crate::support::Project;

const NETWORK: &str = r#"
hostname web1; printf '192.0.2.5 web1.example.com web1\nfd00::5 web1\n' >/etc/hosts
printf 'nameserver 192.0.2.53\nsearch example.com\noptions ndots:2 rotate\n' >/etc/resolv.conf
ip link add eth-a address 02:00:00:00:00:01 type veth peer name peer address 02:00:00:00:00:02
for link in eth-a peer; do ip link set $link addrgenmode none; ip link set $link up; done
ip addr add 192.0.2.5/24 brd + dev eth-a; ip addr add 192.0.2.6/24 dev eth-a; ip addr add 2001:db8::5/64 dev eth-a nodad
ip addr add 198.51.100.5/24 dev eth-a label eth-a:1; ip addr add 192.0.2.7/24 dev eth-a label eth-a:2
printf 'printf "Distributor ID:\tOwnBuild\nRelease:\t12\nCodename:\tOwnName\n"' | program /usr/bin/lsb_release
ip route add default via 192.0.2.1; ip route add default via 2001:db8::1
mkdir -p /etc/ansible/facts.d '/srv/my disk'; mount -t tmpfs -o size=1m /dev/fake '/srv/my disk'
cd /etc/ansible/facts.d; echo '{"a": [1]}' >json.fact; printf '[s]\nKey = v\n' >ini.fact
echo 'echo "{\"ran\": true}"' | program run.fact
mount -t tmpfs none /sys/block; cd /sys/block; mkdir -p sdz/queue sdz/sdz1/holders/dm-0/dm dm-0/slaves/sdz1 dm-0/dm
echo 8192 | tee sdz/size sdz/sdz1/size dm-0/size; echo 4096 >sdz/queue/logical_block_size; echo 0 >sdz/sdz1/start
echo 'none [bfq]' >sdz/queue/scheduler; echo 8:1 >dm-0/slaves/sdz1/dev
echo data-db | tee dm-0/dm/name sdz/sdz1/holders/dm-0/dm/name
"#;

/// Each is compared whole. The rest vary between two runs, or are parts of these.
const SAME: &str = "all_ipv4_addresses all_ipv6_addresses apparmor architecture bios_vendor cmdline default_ipv4 \
    default_ipv6 distribution distribution_major_version distribution_release distribution_version dns domain \
    effective_user_id eth_a/active eth_a/ipv4 eth_a/ipv4_secondaries eth_a/ipv6 eth_a/macaddress eth_a/mtu eth_a/type \
    env/HOME fips fqdn hostname kernel kernel_version lo/ipv4 lo/type local lsb machine machine_id memtotal_mb mounts \
    nodename os_family pkg_mgr processor processor_cores processor_count processor_nproc processor_threads_per_core \
    processor_vcpus product_name real_group_id ssh_host_key_ed25519_public swaptotal_mb system system_vendor \
    date_time/tz date_time/tz_offset user_dir user_gecos user_gid user_id user_shell user_uid userspace_bits \
    devices/sdz/holders devices/sdz/partitions devices/sdz/scheduler_mode devices/sdz/sectors devices/sdz/size \
    eth_a_1 eth_a_2 distribution_file_variety python python_version service_mgr virtualization_type virtualization_role";

#[test]
#[ignore = "needs root, Ansible and the system's tools"]
fn setup_gives_what_ansible_gives() {
    let play = "[{hosts: box, gather_facts: false, tasks: [{name: facts, setup: }]}]";
    let project = root::project(NETWORK).with("site.yml", play);
    let in_container = project
        .read("sandbox")
        .replace("export HOME", "export container=oci HOME");
    let project = project.with_script("sandbox", &in_container);
    let theirs = project
        .ansible_playbook("-i hosts site.yml")
        .success()
        .task("box", "facts")
        .result;
    for busybox in [false, true] {
        let ours = root::pvbook(&project, "site.yml", busybox)
            .task("box", "facts")
            .result;
        assert_eq!(
            ours["ansible_facts"]["ansible_default_ipv4"]["gateway"],
            "192.0.2.1"
        );
        let differs = |name: &str| {
            let [our, their] = [&ours, &theirs]
                .map(|result| result.pointer(&format!("/ansible_facts/ansible_{name}")));
            (our != their)
                .then(|| format!("{name}: {} but Ansible has {}\n", json!(our), json!(their)))
        };
        let found: String = SAME.split_whitespace().filter_map(differs).collect();
        assert!(found.is_empty(), "BusyBox: {busybox}\n{found}");
    }
}

#[test]
#[ignore = "needs root, Ansible and the system's tools"]
fn setup_names_other_distributions() {
    let releases = [
        (
            "ID=ubuntu\nID_LIKE=debian\nVERSION_ID=\"24.04\"\nVERSION_CODENAME=noble",
            "Ubuntu Debian 24.04 24 noble",
        ),
        (
            "ID=\"rocky\"\nVERSION=\"9.5 (Blue Onyx)\"\nVERSION_ID=\"9.5\"",
            "Rocky RedHat 9.5 9 Blue Onyx",
        ),
        (
            "NAME=\"CentOS Stream\"\nID=centos\nVERSION_ID=10",
            "CentOS RedHat 10 10 Stream",
        ),
        (
            "ID=centos\nVERSION=\"7 (Core)\"\nVERSION_ID=7",
            "CentOS RedHat 7.9 7 Core",
        ),
        (
            "ID=fedora\nVERSION=\"41 (Cloud Edition)\"\nVERSION_ID=41\nVERSION_CODENAME=\"\"",
            "Fedora RedHat 41 41 ",
        ),
        (
            "ID=raspbian\nVERSION_ID=11\nVERSION_CODENAME=bullseye",
            "Debian Debian 11 11 bullseye",
        ),
        ("ID=alpine\nVERSION_ID=3.21.0", "Alpine Alpine 3.21.0 3 NA"),
        (
            "ID=novel\nID_LIKE=\"other rhel\"\nVERSION_ID=1",
            "Novel RedHat 1 1 NA",
        ),
    ];
    let tasks = releases.iter().flat_map(|(text, name)| {
        [
            json!({"copy": {"dest": "/etc/os-release", "content": text}}),
            json!({"copy": {"dest": "/etc/centos-release", "content": if name.ends_with("Core") { "CentOS Linux release 7.9.2009 (Core)" } else { "" }}}),
            json!({"name": name, "setup": {"gather_subset": "min"}}),
        ]
    });
    let play = json!([{"hosts": "box", "gather_facts": false, "tasks": tasks.collect::<Value>()}]);
    let ran = root::pvbook(
        &root::project("").with("site.yml", &play.to_string()),
        "site.yml",
        true,
    );
    for (_, expected) in releases {
        let facts = &ran.task("box", expected).result["ansible_facts"];
        let names = [
            "distribution",
            "os_family",
            "distribution_version",
            "distribution_major_version",
            "distribution_release",
        ];
        assert_eq!(
            names
                .map(|name| facts[format!("ansible_{name}")].as_str().unwrap())
                .join(" "),
            expected
        );
    }
}

const HARDWARE: &str = r#"
mkdir -p /srv/data /srv/part /dev/disk/by-uuid /dev/disk/by-id
mount -t tmpfs /dev/hidden /srv/data; mount -t tmpfs /dev/mapper/pve-data /srv/data
mkdir /srv/data/part; mount --bind /srv/data/part /srv/part
ln -s ../../dm-3 /dev/disk/by-uuid/c0ffee; ln -s ../../nvme0n1 /dev/disk/by-id/wwn-0x50
mount -t tmpfs none /sys; cd /sys; mkdir -p block/dm-3/dm block/nvme0n1/device class/dmi/id class/net pci/0000:01:00.0/driver
echo pve-data >block/dm-3/dm/name; echo 8 >block/nvme0n1/size; echo 'S4E ' >block/nvme0n1/device/serial
echo Nutanix >class/dmi/id/sys_vendor; mkdir module module/igb; ln -s ../../../module/igb pci/0000:01:00.0/driver/module
cd class/net; mkdir -p eno1 bond0/bonding; echo 1500 | tee eno1/mtu bond0/mtu
ln -s ../../../pci/0000:01:00.0 eno1/device; echo '802.3ad 4' >bond0/bonding/mode
"#;

#[test]
#[ignore = "needs root, Ansible and the system's tools"]
fn setup_describes_a_servers_disks_and_cards() {
    let play = "
    - hosts: box
      gather_subset: ['!min', network, hardware, virtual]
      vars:
        data: \"{{ ansible_mounts | selectattr('mount', 'eq', '/srv/data') | list }}\"
        part: \"{{ ansible_mounts | selectattr('mount', 'eq', '/srv/part') | first }}\"
      tasks:
        - assert:
            that:
              - data | map(attribute='uuid') | list == ['c0ffee']
              - part.options.endswith(',bind') and 'bind' not in data[0].options
              - ansible_devices.nvme0n1.serial == 'S4E' and ansible_devices.nvme0n1.wwn == '0x50'
              - ansible_eno1.module == 'igb' and ansible_eno1.pciid == '0000:01:00.0'
              - ansible_bond0.mode == '802.3ad' and ansible_bond0.module is undefined
              - \"'kvm' in ansible_virtualization_tech_guest\"
              - ansible_kernel is defined and ansible_distribution is defined and ansible_dns is undefined
    ";
    let project = root::project(HARDWARE).with("site.yml", play);
    for busybox in [false, true] {
        root::pvbook(&project, "site.yml", busybox);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn subsets_and_filters_choose_the_facts() {
    let project = Project::new().with("facts.d/app.fact", "\u{FEFF}[db]\r\nport=5432\r\n").with("facts.d/bad.fact", "?").with(
        "site.yml",
        "
        - hosts: localhost
          gather_subset: ['!all', '!min', local]
          fact_path: '{{ playbook_dir }}/facts.d'
          tasks:
            - assert: {that: [ansible_local.app.db.port == '5432', ansible_kernel is undefined]}
            - {name: some, setup: {parallel: true, gather_subset: '!all,!min,user,hardware,ssh_host_key_rsa_public', filter: [user_?id, ansible_memtotal_mb]}}
        ",
    );
    let ran = project
        .json("run site.yml")
        .success()
        .says("bad.fact is neither JSON nor INI");
    let facts = ran.task("localhost", "some").result["ansible_facts"].clone();
    let names: Vec<_> = facts.as_object().unwrap().keys().collect();
    assert_eq!(
        names,
        [
            "ansible_memtotal_mb",
            "ansible_user_gid",
            "ansible_user_uid"
        ]
    );
    assert!(facts["ansible_memtotal_mb"].as_u64().unwrap() > 0);
}
