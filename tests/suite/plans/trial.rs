//! Plans a playbook and then runs it, through the real binary, from one saved state of a simulated cluster.

use std::collections::BTreeSet;

use pvbook_sim::{Cluster, Handle, Layout, Options, Simulator};
use serde_json::Value;

use crate::sim::assert_requests_fit_schema;
use crate::support::{Invocation, Project, Ran};

const TIME_SCALE: f64 = 0.0005;
const SAVED_PLAN: &str = "plan.json";

/// The project's folder in which a served simulator keeps a directory for each storage.
pub const STORAGES: &str = "storages";

/// How pvbook reaches the simulator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// With `--sim-state`. Only then does each node have files of its own that pvbook can write.
    Embedded,
    /// As it reaches a real cluster. The simulator is in the test's process, and its requests can be checked.
    Served,
}

pub struct Setting {
    pub reach: Reach,
    pub cluster: String,
    pub inventory: String,
}

/// A project, and a cluster that keeps its state from one playbook to the next.
pub struct Bench {
    reach: Reach,
    project: Project,
    /// For both the plan and the run.
    flags: &'static str,
    /// The plan is saved, and the run is `pvbook apply`.
    saves_plan: bool,
}

pub struct Trial {
    pub plan: Ran,
    pub run: Ran,
    /// The writes that the plan sent, of which there must be none.
    pub plan_writes: Vec<String>,
    pub vmids_before: BTreeSet<String>,
    pub vmids_after: BTreeSet<String>,
}

impl Bench {
    pub fn new(setting: &Setting) -> Self {
        let project = Project::new()
            .with("inventory/guests.yml", &setting.inventory)
            .with(
                "inventory/nodes.yml",
                "nodes: {hosts: {'pve[1:3]': {ansible_connection: local}}}",
            )
            .with("files/a.iso", "an installer")
            .with("files/a.tar.zst", "a system");
        let bench = Self {
            reach: setting.reach,
            project,
            flags: "",
            saves_plan: false,
        };
        bench
            .serve(Cluster::parse(&setting.cluster).unwrap())
            .stop()
            .unwrap();
        bench
    }

    pub fn with_inventory(self, inventory: &str) -> Self {
        self.project.write("inventory/guests.yml", inventory);
        self
    }

    pub fn with_flags(self, flags: &'static str) -> Self {
        Self { flags, ..self }
    }

    pub fn saving_plans(self, saves_plan: bool) -> Self {
        Self { saves_plan, ..self }
    }

    /// The cluster only counts while there is no state file yet.
    fn serve(&self, cluster: Cluster) -> Handle {
        let is_served = self.reach == Reach::Served;
        Simulator::start(Options {
            cluster,
            time_scale: TIME_SCALE,
            root: is_served.then(|| self.project.path(STORAGES)),
            state_file: Some(self.project.path("state.json")),
            layout: if is_served {
                Layout::Shared
            } else {
                Layout::PerNode
            },
            ..Options::default()
        })
        .unwrap()
    }

    /// Runs a playbook without planning it first.
    pub fn prepare(&self, playbook: &str) -> Ran {
        self.project.write("site.yml", playbook);
        match self.reach {
            Reach::Embedded => self.embedded(&self.arguments("run")).run(),
            Reach::Served => {
                let sim = self.serve(Cluster::default());
                let ran = self.served(&self.arguments("run"), &sim).run();
                sim.stop().unwrap();
                ran
            }
        }
    }

    pub fn plan(&self, playbook: &str) -> Ran {
        self.project.write("site.yml", playbook);
        self.embedded(&self.arguments("plan")).run()
    }

    pub fn plan_and_run(&self, playbook: &str) -> Trial {
        self.project.write("site.yml", playbook);
        let vmids_before = self.vmids();
        let mut planning = self.arguments("plan --exit-code");
        if self.saves_plan {
            let _ = std::fs::remove_file(self.project.path(SAVED_PLAN));
            planning += &format!(" --save {SAVED_PLAN}");
        }
        let (mut plan, plan_writes, mut run);
        match self.reach {
            Reach::Embedded => {
                plan = self.embedded(&format!("{planning} -vvv")).run();
                plan_writes = logged_writes(&plan);
                run = self.embedded(&self.run_after(&plan)).run();
            }
            Reach::Served => {
                let sim = self.serve(Cluster::default());
                plan = self.served(&planning, &sim).run();
                let writes = sim.writes().into_iter();
                plan_writes = writes
                    .map(|write| format!("{} {}", write.method, write.path))
                    .collect();
                run = self.served(&self.run_after(&plan), &sim).run();
                assert_requests_fit_schema(sim.version(), &sim.requests());
                sim.stop().unwrap();
                // It reports that directory as the path of a new network storage, where PVE reports the mount point.
                let root = self.project.path(STORAGES).display().to_string();
                for ran in [&mut plan, &mut run] {
                    ran.stdout = ran.stdout.replace(&root, "/mnt/pve");
                }
            }
        }
        Trial {
            plan,
            run,
            plan_writes,
            vmids_before,
            vmids_after: self.vmids(),
        }
    }

    fn arguments(&self, verb: &str) -> String {
        format!("{verb} site.yml -i inventory --diff {}", self.flags)
    }

    /// A plan that fails is not saved, and one that warns of an undetermined destroy cannot be applied whole.
    fn run_after(&self, plan: &Ran) -> String {
        if self.saves_plan && plan.code != Some(2) && !plan.contains("will refuse to destroy") {
            return format!("apply {SAVED_PLAN} --diff");
        }
        self.arguments("run")
    }

    fn embedded(&self, arguments: &str) -> Invocation {
        let simulated = format!("{arguments} --sim-state state.json --sim-time-scale {TIME_SCALE}");
        self.project.pvbook(&simulated).json()
    }

    fn served(&self, arguments: &str, sim: &Handle) -> Invocation {
        self.project
            .pvbook(arguments)
            .json()
            .env("PVE_URL", sim.url())
            .env("PVE_TOKEN", sim.token())
            .env("PVE_FINGERPRINT", sim.fingerprint())
    }

    fn vmids(&self) -> BTreeSet<String> {
        let state: Value = serde_json::from_str(&self.project.read("state.json")).unwrap();
        state["world"]["guests"]
            .as_object()
            .unwrap()
            .keys()
            .cloned()
            .collect()
    }
}

/// The writes among the requests that `-vvv` logs.
fn logged_writes(ran: &Ran) -> Vec<String> {
    let mut reads = 0;
    let mut writes = Vec::new();
    for line in ran.stderr.lines() {
        let Some((_, request)) = line.split_once(" DEBUG ") else {
            continue;
        };
        match request.split(' ').next() {
            Some("GET") => reads += 1,
            Some("POST") if request.contains("/agent/ping") => reads += 1,
            Some("POST" | "PUT" | "DELETE") => writes.push(request.to_owned()),
            _ => {}
        }
    }
    let planned_a_change = ran.tasks().iter().any(|task| task.status == "changed");
    assert!(
        reads > 0 || !planned_a_change,
        "the log shows no requests, so it cannot show a write\n{ran}"
    );
    writes
}
