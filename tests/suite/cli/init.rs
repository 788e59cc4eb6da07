//! `pvbook init`.

use crate::support::{Project, Sim};

#[test]
fn a_new_project_runs_on_the_simulator_at_once() {
    let project = Project::new();
    project
        .run("init .")
        .success()
        .says("pvbook run playbooks/fleet.yml --sim");
    let run = || {
        project
            .json("run playbooks/fleet.yml --sim --sim-state state --sim-time-scale 0.002")
            .success()
    };
    let first = run().never_says("warning");
    let address = &first.task("web3", "Make the VM").result["address"];
    let login = format!("ssh admin@{}", address.as_str().unwrap());
    assert_eq!(
        first.task("web3", "Show how to log in").result["msg"],
        login
    );
    assert_eq!(run().changed(), 0);
}

#[test]
fn the_users_own_key_may_log_in() {
    let project = Project::new().with(
        "../home/.ssh/id_rsa.pub",
        "ssh-rsa AAAAB3NzaC1yc2E= me@laptop\n",
    );
    project.run("init .").success();
    project
        .run("plan playbooks/fleet.yml --sim")
        .success()
        .says("me@laptop");
}

#[test]
fn a_project_has_only_its_own_orphans_even_beside_another_of_its_name() {
    let sim = Sim::start();
    let [first, second] = [(); 2].map(|()| {
        let project = Project::new().against(&sim);
        project.run("init . --from-cluster").success();
        // The nodes of this simulator have no SSH.
        let playbook = project.read("playbooks/fleet.yml");
        let playbook = playbook.replace("agent: true", "agent: true\n        cloud_init: iso");
        project.write("playbooks/fleet.yml", &playbook);
        project.run("run playbooks/fleet.yml").success();
        project
    });
    let inventory = first.read("inventory/fleet.yml");
    first.write(
        "inventory/fleet.yml",
        &inventory.replace("web3:", "# web3:"),
    );
    let plan = |project: &Project| project.run("plan playbooks/fleet.yml").success();
    plan(&first).says("has 1 orphan").says("web3");
    plan(&second).never_says("orphan");
}

#[test]
fn an_only_key_of_any_name_is_used_and_otherwise_init_says_that_it_set_none() {
    const KEY: &str = "ssh-rsa AAAAB3NzaC1yc2E= me@laptop\n";
    for name in ["id_ed25519_sk", "work"] {
        let project = Project::new().with(&format!("../home/.ssh/{name}.pub"), KEY);
        project.run("init .").success().never_says("no login");
        project
            .run("plan playbooks/fleet.yml --sim")
            .success()
            .says("me@laptop");
    }
    Project::new()
        .run("init .")
        .success()
        .says("no public key")
        .says("vm_ssh_keys");
    let several = Project::new()
        .with("../home/.ssh/work.pub", KEY)
        .with("../home/.ssh/shop.pub", KEY);
    several
        .run("init .")
        .success()
        .says("(shop, work)")
        .says("vm_ssh_keys");
}

#[test]
fn existing_containers_are_written_out_too() {
    let sim = Sim::of(
        r#"
        guests:
          - { vmid: 201, name: proxy }
          - vmid: 202
            type: lxc
            name: proxy
            running: true
            config:
              memory: "768"
              swap: "0"
              features: nesting=1
              rootfs: local-lvm:vm-202-disk-0,size=8G
              mp0: ceph:vm-202-disk-1,mp=/srv,size=50G
              mp1: /mnt/host,mp=/host
              net0: name=eth0,bridge=vmbr0,hwaddr=BC:24:11:00:00:03,ip=192.0.2.7/24,gw=192.0.2.1,type=veth
          - { vmid: 203, type: lxc, name: cache, node: pve2 }
        "#,
    );
    let project = Project::new().against(&sim);
    project.run("init . --from-cluster").success();
    let recap = project
        .json("plan playbooks/existing.yml --exit-code")
        .success()
        .recap();
    assert_eq!(
        Vec::from_iter(recap.into_keys()),
        ["cache", "proxy_201", "proxy_202"]
    );

    let edited = project
        .read("inventory/existing.yml")
        .replace("768", "1024")
        .replace("50G", "60G");
    project.write("inventory/existing.yml", &edited);
    let plan = project
        .run("plan playbooks/existing.yml --exit-code")
        .exits(3)
        .says("1 to change");
    plan.says("~ proxy (202 on pve1)")
        .says("memory: 768 -> 1024")
        .says("mp0.size: 50G -> 60G");
    assert!(sim.writes().is_empty());
}

#[test]
fn no_file_is_replaced() {
    let project = Project::new().with("lab/playbooks/fleet.yml", "mine");
    project
        .run("init lab")
        .exits(1)
        .says("lab/playbooks/fleet.yml exists already");
    assert_eq!(project.read("lab/playbooks/fleet.yml"), "mine");
    assert!(!project.path("lab/ansible.cfg").exists());
}

#[test]
fn a_cluster_that_cannot_be_read_leaves_no_project() {
    let project = Project::new();
    project
        .run("init lab --from-cluster")
        .exits(1)
        .says("PVE_URL");
    assert!(!project.path("lab").exists());
}

#[test]
fn existing_vms_become_a_playbook_whose_plan_is_empty() {
    let sim = Sim::of(
        r#"
        guests:
          - vmid: 201
            name: web1
            running: true
            config:
              cores: "4"
              memory: "4096"
              scsi0: local-lvm:vm-201-disk-0,size=32G
              net0: virtio=BC:24:11:00:00:01,bridge=vmbr0,tag=20
              tags: "no;prod"
              ciuser: "{{ 6 * 7 }}"
              cipassword: canary-hash
              ipconfig0: ip=192.0.2.5/24,gw=192.0.2.1
          - { vmid: 202, name: twin, node: pve2 }
          - { vmid: 203, name: twin, node: pve3 }
          - { vmid: 204, name: pve1 }
          - { vmid: 205, name: "0644" }
        "#,
    );
    let project = Project::new().against(&sim);
    project.run("init . --from-cluster").success();
    assert!(!project.read("inventory/existing.yml").contains("canary"));
    let recap = project
        .json("plan playbooks/existing.yml --exit-code")
        .success()
        .recap();
    assert_eq!(
        Vec::from_iter(recap.into_keys()),
        ["0644", "pve1_204", "twin_202", "twin_203", "web1"]
    );

    project.write(
        "inventory/existing.yml",
        &project
            .read("inventory/existing.yml")
            .replace("4096", "8192"),
    );
    let plan = project
        .run("plan playbooks/existing.yml --exit-code")
        .exits(3);
    plan.says("~ web1 (201 on pve1)\n    ~ memory: 4096 -> 8192  [needs reboot]")
        .says("1 to change");
    assert!(sim.writes().is_empty());

    let fleet = project.read("inventory/fleet.yml");
    assert!(
        fleet.contains("web2: { pve_vmid: 206, pve_node: pve1 }")
            && fleet.contains("vm_template: debian-12"),
        "{fleet}"
    );
}

#[test]
fn the_starter_is_fitted_to_a_cluster_with_other_names() {
    let cluster = "
        nodes: [{ name: north }, { name: south }]
        storages:
          - { name: files, type: dir, content: [snippets, iso] }
          - { name: fast, type: lvmthin, content: [images] }
        templates:
          - { vmid: 800, name: alma, node: south, config: { virtio0: 'fast:base-800-disk-0,size=30G', agent: '1',
              net0: 'virtio=BC:24:11:00:00:02,bridge=vmbr0' } }
        ";
    let sim = Sim::of(cluster);
    let project = Project::new().with("cluster.yml", cluster).against(&sim);
    project.run("init . --from-cluster").success();
    let ran = project
        .json("run playbooks/fleet.yml --sim-cluster cluster.yml --sim-time-scale 0.002")
        .success();
    assert_eq!(ran.task("web2", "Make the VM").result["node"], "south");
    assert!(project.read("playbooks/fleet.yml").contains("virtio0:"));
}
