//! The plan equals what the run then does.

use fastrand::Rng;
use pvbook_sim::{Options, Version};
use serde_json::{Value, json};

use crate::fleet::lab::{KEY_A, KEY_B, Lab};
use crate::fleet::rollout::copy_example;
use crate::support::Ran;

fn pick<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    random.choice(choices).unwrap().clone()
}

/// Up to three guests that the hosts may mean, a stranger now and then, and absent ones.
fn cluster(random: &mut Rng) -> String {
    let mut guests = Vec::new();
    for n in 1..=3 {
        let mut config = json!({
            "scsi0": format!("{}:{}", pick(random, &["ceph", "local-lvm"]), pick(random, &[3, 10, 20])),
            "net0": "virtio,bridge=vmbr0", "ostype": "l26", "cores": random.u8(1..3), "memory": 1024,
        });
        for (key, value) in [
            ("ide2", "ceph:cloudinit"),
            ("hotplug", "disk,memory"),
            ("protection", "1"),
            ("bios", "ovmf"),
            ("tags", "a;b"),
            ("ipconfig0", "ip=dhcp"),
        ] {
            if random.u8(..3) == 0 || (key == "ide2" && random.bool()) {
                config[key] = value.into();
            }
        }
        let name = if random.u8(..8) == 0 {
            "stranger".to_owned()
        } else {
            format!("vm{n}")
        };
        let guest = json!({"vmid": 100 + n, "name": name, "node": format!("pve{}", random.u8(1..4)), "running": random.bool(), "config": config});
        guests.extend(random.bool().then_some(guest));
    }
    json!({ "guests": guests }).to_string()
}

fn settings(random: &mut Rng) -> serde_json::Map<String, Value> {
    let all = [
        ("cores", json!(random.u8(1..4))),
        ("memory", json!(pick(random, &[1024, 2048]))),
        ("onboot", json!(random.bool())),
        ("protection", json!(false)),
        ("tags", json!(pick(random, &["b,a", "c"]))),
        ("description", json!(pick(random, &["one", "two\n"]))),
        (
            "net0",
            pick(
                random,
                &[
                    json!({"tag": 5}),
                    json!({"firewall": true}),
                    json!({"mtu": 1400}),
                ],
            ),
        ),
        (
            "ipconfig0",
            json!(pick(random, &["ip=dhcp", "ip=192.0.2.7/24,gw=192.0.2.1"])),
        ),
        ("ciuser", json!(pick(random, &["a", "b"]))),
        (
            "cipassword",
            json!(pick(random, &["first-password", "second-password"])),
        ),
        ("sshkeys", json!(pick(random, &[KEY_A, KEY_B]))),
        ("scsi1", json!("ceph:4")),
        ("sata0", json!("ceph:2")),
        ("scsi0", json!({"discard": "on"})),
        (
            "cicustom",
            json!({pick(random, &["user", "vendor"]): "cephfs:snippets/{{ inventory_hostname }}.yml"}),
        ),
    ];
    all.into_iter()
        .filter(|_| random.u8(..4) == 0)
        .map(|(key, value)| (key.to_owned(), value))
        .collect()
}

fn playbook(random: &mut Rng) -> String {
    let snippet = |random: &mut Rng| {
        let content = format!("#cloud-config\n# {}\n", random.u8(..2));
        json!({"snippet_upload": {"storage": "cephfs", "filename": "{{ inventory_hostname }}.yml", "content": content}})
    };
    let clone = |random: &mut Rng| {
        let mut args = settings(random);
        args.insert("template".into(), "debian-12".into());
        args.extend(
            pick(random, &[None, Some("ceph"), Some("local-lvm")])
                .map(|id| ("storage".into(), id.into())),
        );
        json!({ "vm_clone": args })
    };
    let mut tasks = vec![snippet(random), clone(random)];
    for _ in 0..random.u8(3..9) {
        tasks.push(match random.u8(..14) {
            0..=3 => json!({"vm_config": settings(random)}),
            4 | 5 => json!({"disk_resize": {"disk": "scsi0", "size": pick(random, &["10G", "20G", "30G"])}}),
            6 | 7 => json!({"cloudinit_regen": {}}),
            8 | 9 => json!({"vm_power": {"state": "started"}}),
            10 => json!({"vm_power": pick(random, &[json!({"state": "stopped"}), json!({"state": "rebooted", "only_if_needed": true})])}),
            11 => snippet(random),
            12 => json!({"vm_destroy": {"stop": random.bool()}}),
            _ => clone(random),
        });
    }
    tasks.push(json!({"vm_info": {}}));
    let named = tasks.into_iter().enumerate().map(|(index, mut task)| {
        task["name"] = format!(
            "{index} {}",
            task.as_object().unwrap().keys().next().unwrap()
        )
        .into();
        task["ignore_errors"] = true.into();
        format!("- {task}\n")
    });
    named.collect()
}

/// Each task's status, changes and forecastable results. The last task reads what the cluster has become.
fn told(ran: &Ran) -> Vec<String> {
    let unknowable = regex::Regex::new(
        r"([0-9A-F]{2}:){5}[0-9A-F]{2}|\(undetermined\)|(base-9000-disk-0/)?vm-\d+-disk-\w+",
    )
    .unwrap();
    let mut lines = Vec::new();
    for event in ran.events("task") {
        let (result, task) = (
            &event["result"],
            format!("{} {}", event["host"], event["name"]),
        );
        let mut facts = vec![event["status"].to_string(), event["changes"].to_string()];
        facts.extend(
            [
                "node",
                "status",
                "exists",
                "pending",
                "reruns_first_boot",
                "tags",
            ]
            .map(|key| format!("{key} {}", result[key])),
        );
        facts.extend(
            [
                "cores",
                "memory",
                "onboot",
                "ciuser",
                "sshkeys",
                "ipconfig0",
            ]
            .map(|key| format!("{key} {}", result["config"][key])),
        );
        facts.extend(["scsi0", "scsi1", "sata0"].map(|key| {
            format!(
                "{key} {} {}",
                result["disks"][key]["size"], result["disks"][key]["storage"]
            )
        }));
        lines.extend(
            facts
                .iter()
                .map(|fact| format!("{task}: {}", unknowable.replace_all(fact, "?"))),
        );
    }
    lines.sort();
    lines
}

fn plan_equals_run(seeds: std::ops::Range<u64>) {
    let mut changes = 0;
    for seed in seeds.clone() {
        let random = &mut Rng::with_seed(seed);
        let version = Some(pick(random, &Version::ALL));
        let lab = Lab::start(Options {
            version,
            time_scale: 0.002,
            ..Lab::options(&cluster(random))
        })
        .numbered(3);
        // The second playbook meets what the first left: markers, pending changes, snippets.
        for _ in 0..2 {
            lab.play(&playbook(random));
            let planned = lab.plan("--output json");
            let ran = lab.run_with("--diff");
            let (planned_lines, ran_lines) = (told(&planned), told(&ran));
            let only = |these: &[String], those: &[String]| {
                these
                    .iter()
                    .filter(|line| !those.contains(line))
                    .take(6)
                    .cloned()
                    .collect::<Vec<_>>()
                    .join("\n")
            };
            assert!(
                planned_lines == ran_lines,
                "seed {seed}\nplanned:\n{}\ndone:\n{}\n{}",
                only(&planned_lines, &ran_lines),
                only(&ran_lines, &planned_lines),
                lab.project.read("tasks.yml"),
            );
            changes += ran.changed();
        }
    }
    println!(
        "{} clusters, two playbooks each: {changes} changed tasks, all as planned",
        seeds.clone().count()
    );
    assert!(changes as usize > seeds.count() * 5);
}

#[test]
fn the_plan_equals_the_run_on_random_clusters_and_playbooks() {
    plan_equals_run(0..12);
}

#[test]
#[ignore = "the long form"]
fn full_plan_equals_run() {
    plan_equals_run(0..100);
}

#[test]
fn the_plan_of_a_fleet_that_does_not_exist_shows_each_guest_and_writes_nothing() {
    let lab = Lab::new("");
    copy_example(&lab.project);
    let plan = lab
        .plan("--exit-code")
        .exits(3)
        .says("linked clone of template 9000")
        .says("undetermined");
    assert_eq!(
        plan.stdout
            .lines()
            .filter(|line| line.contains("3G") && line.contains("40G"))
            .count(),
        3,
        "{plan}"
    );
    assert!(
        !lab.sim
            .file_path("pve1", "local:snippets/pvbook-web.yml")
            .unwrap()
            .exists()
    );
    lab.run().success();
    lab.plan("--exit-code").success();
}
