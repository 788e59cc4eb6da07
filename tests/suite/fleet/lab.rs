//! A simulated cluster with a project pointed at it, for tests of the VM modules.

use pvbook_sim::{Cluster, Guest, Options, Request};

use crate::support::{Invocation, Project, Ran, Sim};

pub const KEY_A: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl a+b@example.com";
pub const KEY_B: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAfuCHKVTjquxvt6CM6tdG4SLp1Btn/nOeHHE5UOzRdf second key";
pub const GIB: u64 = 1 << 30;

/// A cluster file with one existing VM, `web1` (101) on pve1. `config` is merged into its config and `more` into
/// its entry; both are the insides of a YAML flow map.
pub fn with_web1(config: &str, more: &str) -> String {
    let mut guest: serde_json::Value = serde_saphyr::from_str(&format!(
        "{{vmid: 101, name: web1, config: {{scsi0: 'ceph:32', ide2: 'ceph:cloudinit', net0: 'virtio,bridge=vmbr0', \
         cores: 1, memory: 2048, agent: 1, boot: 'order=scsi0;net0', ostype: l26}}, {more}}}"
    ))
    .unwrap();
    let extra: serde_json::Map<String, serde_json::Value> =
        serde_saphyr::from_str(&format!("{{{config}}}")).unwrap();
    let merged = guest["config"].as_object_mut().unwrap();
    merged.extend(extra);
    merged.retain(|_, value| !value.is_null());
    format!("guests: [{guest}]\n")
}

pub struct Lab {
    pub sim: Sim,
    pub project: Project,
}

impl Lab {
    pub fn options(cluster: &str) -> Options {
        Options {
            cluster: Cluster::parse(cluster.trim_end()).unwrap(),
            time_scale: 0.005,
            ..Sim::options()
        }
    }

    /// The inventory starts as `web1`, VM 101 on pve1.
    pub fn new(cluster: &str) -> Self {
        Self::start(Self::options(cluster))
    }

    pub fn start(options: Options) -> Self {
        let sim = Sim::with(options);
        let project = Project::new()
            .with_env("PVE_URL", sim.urls().join(","))
            .with_env("PVE_TOKEN", sim.token())
            .with_env("PVE_FINGERPRINT", sim.fingerprints().join(","));
        let lab = Self { sim, project };
        lab.reach_nodes("ansible_connection: local");
        lab.hosts("web1: {pve_vmid: 101, pve_node: pve1}")
    }

    /// Replaces the group `fleet`; `hosts` is the inside of a YAML flow map.
    pub fn hosts(self, hosts: &str) -> Self {
        self.project.write(
            "inventory/fleet.yml",
            &format!("fleet: {{hosts: {{{hosts}}}}}\n"),
        );
        self
    }

    /// `vm1`, `vm2` and so on, with ids from 101, over the three nodes.
    pub fn numbered(self, count: u32) -> Self {
        let host = |n| {
            format!(
                "vm{n}: {{pve_vmid: {}, pve_node: pve{}}}",
                100 + n,
                (n - 1) % 3 + 1
            )
        };
        self.hosts(&(1..=count).map(host).collect::<Vec<_>>().join(", "))
    }

    pub fn reach_nodes(&self, variables: &str) {
        let nodes = format!("nodes: {{hosts: {{'pve[1:9]': {{{variables}}}}}}}\n");
        self.project.write("inventory/nodes.yml", &nodes);
    }

    /// Writes `site.yml`: these tasks, for the fleet.
    pub fn play(&self, tasks: &str) -> &Self {
        self.project.write("tasks.yml", tasks);
        let tasks = self
            .project
            .read("tasks.yml")
            .lines()
            .map(|line| format!("    {line}\n"))
            .collect::<String>();
        let play =
            format!("- hosts: fleet\n  strategy: graph\n  gather_facts: false\n  tasks:\n{tasks}");
        self.project.write("site.yml", &play);
        self
    }

    pub fn command(&self, verb: &str, flags: &str) -> Invocation {
        self.project
            .pvbook(&format!("{verb} site.yml -i inventory {flags}"))
    }

    pub fn run_with(&self, flags: &str) -> Ran {
        self.command("run", flags).json().run()
    }

    pub fn run(&self) -> Ran {
        self.run_with("")
    }

    pub fn apply(&self, tasks: &str) -> Ran {
        self.play(tasks).run()
    }

    /// `pvbook plan`, as people see it. It must send no write.
    #[track_caller]
    pub fn plan(&self, flags: &str) -> Ran {
        self.without_writes(|| self.command("plan", flags).run())
    }

    #[track_caller]
    pub fn without_writes(&self, run: impl FnOnce() -> Ran) -> Ran {
        let (ran, requests) = self.recording(run);
        let writes: Vec<_> = requests
            .iter()
            .filter(|request| request.is_write())
            .collect();
        assert!(writes.is_empty(), "{writes:#?}\n{ran}");
        ran
    }

    pub fn recording(&self, run: impl FnOnce() -> Ran) -> (Ran, Vec<Request>) {
        let before = self.sim.request_count();
        (run(), self.sim.requests_since(before))
    }

    /// Runs these tasks, which must fail before they write anything.
    #[track_caller]
    pub fn refuses(&self, tasks: &str) -> Ran {
        let ran = self.without_writes(|| self.apply(tasks));
        assert!(matches!(ran.code, Some(1 | 2)), "{ran}");
        ran
    }

    /// Runs the play once more, which must report no change and send no write.
    #[track_caller]
    pub fn settled(&self) -> Ran {
        let ran = self.without_writes(|| self.run().success());
        assert_eq!(ran.changed(), 0, "{ran}");
        ran
    }

    pub fn inject(&self, rule: &str) -> &Self {
        self.sim.inject(rule).unwrap();
        self
    }

    #[track_caller]
    pub fn guest(&self, vmid: u32) -> Guest {
        self.sim
            .state()
            .guests
            .remove(&vmid)
            .unwrap_or_else(|| panic!("no guest {vmid}"))
    }

    /// A key's value in effect, or nothing.
    #[track_caller]
    pub fn value(&self, vmid: u32, key: &str) -> String {
        self.guest(vmid)
            .config
            .get(key)
            .unwrap_or_default()
            .to_owned()
    }

    /// The ids of all guests but templates.
    pub fn vmids(&self) -> Vec<u32> {
        self.sim
            .state()
            .guests
            .values()
            .filter(|guest| !guest.is_template())
            .map(|guest| guest.vmid)
            .collect()
    }

    /// How many requests of this method had a path that ends so.
    pub fn sent(&self, method: &str, ending: &str) -> usize {
        self.sim
            .requests()
            .iter()
            .filter(|request| request.method == method && request.path.ends_with(ending))
            .count()
    }

    /// Runs each command that a failure's help or a warning gave as "on NODE, run `...`" or "run `...` on NODE".
    #[track_caller]
    pub fn follow_advice(&self, ran: &Ran) -> usize {
        let advice =
            regex::Regex::new(r"on (pve\d), run `([^`]+)`|run `([^`]+)` on (pve\d)").unwrap();
        let said = |key| {
            ran.tasks()
                .into_iter()
                .filter_map(move |task| Some(task.result.get(key)?.to_string()))
        };
        let messages: Vec<_> = said("msg").chain(said("warnings")).collect();
        let found = messages
            .iter()
            .flat_map(|message| advice.captures_iter(message));
        let commands: std::collections::BTreeSet<_> = found
            .map(|found| {
                (
                    found.get(1).or(found.get(4)).unwrap().as_str(),
                    found.get(2).or(found.get(3)).unwrap().as_str(),
                )
            })
            .collect();
        commands
            .iter()
            .for_each(|(node, command)| self.sim.shell(node, command).unwrap());
        commands.len()
    }
}
