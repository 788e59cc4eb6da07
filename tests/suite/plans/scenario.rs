//! One random case: a cluster, an inventory, and the playbooks that are planned and run on it in turn.

use std::fmt;

use pvbook_sim::Version;
use serde_json::{Value, json};

use super::draft::{Draft, Kind, Style};
use super::generators::{self, Generator};
use super::trial::{Bench, Reach, Setting};

/// Each scenario has this many. A later one meets what the earlier ones left: markers, pending changes, files.
pub const PLAYBOOKS: usize = 2;

#[derive(Clone)]
pub struct Scenario {
    pub seed: u64,
    pub version: Version,
    pub reach: Reach,
    /// The cluster file, without its guests.
    pub cluster: Value,
    pub guests: Vec<Value>,
    pub inventory: Value,
    pub playbooks: Vec<Playbook>,
}

#[derive(Clone)]
pub struct Playbook {
    pub strategy: &'static str,
    /// Without it a host stops at its first failure, and the check before a play may refuse the whole play.
    pub ignore_errors: bool,
    pub tasks: Vec<Task>,
}

#[derive(Clone)]
pub struct Task {
    /// Neighbouring tasks with the same hosts make one play.
    pub hosts: &'static str,
    /// The module with its arguments, and any keywords.
    pub body: Value,
}

impl Scenario {
    /// Each playbook dwells on one module: `focus`, or else the next in turn, so that a few seeds cover them all.
    pub fn new(seed: u64, focus: Option<&'static Generator>) -> Self {
        let all = generators::all();
        let mut subjects = Vec::new();
        for index in 0..PLAYBOOKS {
            let in_turn = all[(seed as usize * PLAYBOOKS + index) % all.len()];
            subjects.push(focus.unwrap_or(in_turn));
        }
        let draft = Draft::new(seed, &subjects);
        let cluster = cluster(&draft);
        let guests = guests(&draft);
        let inventory = inventory(&draft);
        let playbooks = subjects.iter().map(|subject| draft.playbook(subject));
        Self {
            seed,
            version: draft.version,
            reach: draft.reach,
            cluster,
            guests,
            inventory,
            playbooks: playbooks.collect(),
        }
    }

    /// Every other scenario is run as a saved plan, which must let through all that the plan showed.
    pub fn bench(&self) -> Bench {
        Bench::new(&self.setting()).saving_plans(self.seed % 2 == 1)
    }

    pub fn setting(&self) -> Setting {
        let mut cluster = self.cluster.clone();
        cluster["pve_version"] = self.version.to_string().into();
        cluster["guests"] = self.guests.clone().into();
        Setting {
            reach: self.reach,
            cluster: cluster.to_string(),
            inventory: self.inventory.to_string(),
        }
    }
}

fn cluster(draft: &Draft) -> Value {
    // A simulator in the test's process keeps one directory for each storage, so there no files are local to a node.
    let local_is_shared = draft.reach == Reach::Served;
    let files = ["iso", "vztmpl", "snippets", "import", "backup"];
    let mut pools = json!({});
    if draft.chance(40) {
        pools["web"] = json!({});
        draft.set(Kind::Pool, "web", true);
    }
    json!({
        "nodes": [
            {"name": "pve1"},
            {"name": "pve2", "bridges": ["vmbr0", "vmbr1"]},
            {"name": "pve3", "memory_gib": draft.pick(&[256, 256, 128])},
        ],
        "storages": [
            {"name": "local", "type": "dir", "content": files, "shared": local_is_shared},
            {"name": "cephfs", "type": "cephfs", "content": files},
            {"name": "local-lvm", "type": "lvmthin"},
            {"name": "tank", "type": "zfspool", "nodes": ["pve1", "pve2"]},
            {"name": "ceph", "type": "rbd"},
        ],
        "files": [{"volid": "local:vztmpl/debian.tar.zst", "content": "x"}],
        "volumes": [{"volid": "ceph:vm-101-disk-7", "size": "1G"}],
        "pools": pools,
        "downloads": generators::storage::downloads(),
        // The cluster's listing of guests is either always fresh or stale for the whole of a run.
        "durations": {"stats": draft.pick(&[0, 10])},
    })
}

/// Guests that the tasks may mean, a stranger now and then, and a container to clone.
fn guests(draft: &Draft) -> Vec<Value> {
    let mut guests = vec![json!({
        "vmid": 9200, "type": "lxc", "name": "base",
        "config": {"template": 1, "rootfs": format!("{}:2", draft.pick(&["ceph", "ceph", "tank"])), "unprivileged": 1,
                   "net0": "name=eth0,bridge=vmbr0,ip=dhcp"},
    })];
    for (kind, name, vmid) in [
        (Kind::Vm, "vm1", 101),
        (Kind::Vm, "vm2", 102),
        (Kind::Vm, "vm3", 103),
        (Kind::Container, "ct1", 201),
        (Kind::Container, "ct2", 202),
    ] {
        if draft.chance(50) {
            continue;
        }
        let is_stranger = draft.chance(8);
        let running = draft.chance(50);
        let mut guest = json!({
            "vmid": vmid, "name": if is_stranger { "stranger" } else { name }, "node": draft.node(), "running": running,
        });
        let storage = draft.pick(&["ceph", "local-lvm"]);
        if kind == Kind::Vm {
            guest["config"] = vm_config(draft, storage);
        } else {
            guest["type"] = "lxc".into();
            guest["config"] = json!({
                "rootfs": format!("{storage}:4"), "memory": 512, "unprivileged": 1, "net0": "name=eth0,bridge=vmbr0,ip=dhcp",
            });
        }
        if draft.has(Kind::Pool, "web") && draft.chance(30) {
            guest["pool"] = "web".into();
        }
        if draft.chance(15) {
            guest["snapshots"] = json!(["one"]);
        }
        if draft.chance(10) {
            guest["ha"] = if running { "started" } else { "stopped" }.into();
        }
        // A play for a group begins by cloning, as some of its hosts have no guest yet.
        if !is_stranger && draft.style != Style::Groups {
            draft.set(kind, name, true);
            draft.set(Kind::Running, name, running);
        }
        guests.push(guest);
    }
    guests
}

fn vm_config(draft: &Draft, storage: &str) -> Value {
    let mut config = json!({
        "scsi0": format!("{storage}:{}", draft.pick(&[3, 10, 20])),
        "net0": "virtio,bridge=vmbr0", "ostype": "l26", "cores": draft.pick(&[1, 2]), "memory": 1024,
    });
    for (key, value, percent) in [
        ("ide2", "ceph:cloudinit", 66),
        ("agent", "1", 66),
        ("hotplug", "disk,memory", 25),
        ("protection", "1", 15),
        ("bios", "ovmf", 25),
        ("tags", "a;b", 33),
        ("ipconfig0", "ip=dhcp", 33),
    ] {
        if draft.chance(percent) {
            config[key] = value.into();
        }
    }
    config
}

fn inventory(draft: &Draft) -> Value {
    let mut groups = json!({
        "vms": {"hosts": {"vm1": {"pve_vmid": 101}, "vm2": {"pve_vmid": 102}, "vm3": {"pve_vmid": 103}}},
        "cts": {"hosts": {"ct1": {"pve_vmid": 201}, "ct2": {"pve_vmid": 202}}},
        "others": {"hosts": {"app": {}, "box": {}}},
    });
    for group in groups.as_object_mut().unwrap().values_mut() {
        for variables in group["hosts"].as_object_mut().unwrap().values_mut() {
            variables["pve_node"] = draft.placement().into();
        }
    }
    if draft.style == Style::Groups && draft.chance(25) {
        for host in ["vm2", "vm3"] {
            let variables = groups["vms"]["hosts"][host].as_object_mut().unwrap();
            variables.remove("pve_vmid");
        }
    }
    groups
}

impl fmt::Display for Playbook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for play in self.tasks.chunk_by(|one, next| one.hosts == next.hosts) {
            writeln!(f, "- hosts: {}\n  gather_facts: false", play[0].hosts)?;
            if self.strategy != "linear" {
                writeln!(f, "  strategy: {}", self.strategy)?;
            }
            if self.ignore_errors {
                writeln!(f, "  ignore_errors: true")?;
            }
            writeln!(f, "  tasks:")?;
            for task in play {
                writeln!(f, "    - {}", task.body)?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let setting = self.setting();
        writeln!(f, "# cluster.yml\n{}", setting.cluster)?;
        writeln!(f, "# hosts.yml\n{}", setting.inventory)?;
        let (last, earlier) = self.playbooks.split_last().unwrap();
        for playbook in earlier.iter().filter(|playbook| !playbook.tasks.is_empty()) {
            write!(f, "# run before\n{playbook}")?;
        }
        write!(f, "# site.yml\n{last}")
    }
}
