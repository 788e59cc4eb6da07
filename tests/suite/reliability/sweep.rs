//! The fault sweep: each request of a clean run fails in turn, in each way, and the cluster must end the same.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{LazyLock, mpsc};

use pvbook_sim::{Options, Request, Simulator, State, When};
use regex::Regex;

use super::leases::is_lease;
use crate::fleet::lab::Lab;
use crate::support::{Invocation, Ran, eventually};

const FAULTS: [&str; 10] = [
    "595",
    "596",
    "596-unsent",
    "596-late=2",
    "596-late=60",
    "597",
    "599",
    "drop",
    "drop-unsent",
    "no-worker",
];

/// Failures of a request after which a run may give up. The last two are those of its task.
const FAILURES: [&str; 3] = ["500", "task-fails", "task-fails-after=failed"];

/// One clone goes straight to another node; the other has an automatic id and is migrated to a local storage.
const HOSTS: &str = "a: {pve_vmid: 150, pve_node: pve2}, b: {pve_node: pve3, store: local-lvm}";
pub const ROLLOUT: &str = r##"
    - snippet_upload: {storage: local, filename: v.yml, content: "#cloud-config\n# {{ edition | default(1) }}\n"}
    - vm_clone:
        template: debian-12
        storage: "{{ store | default(omit) }}"
        cores: "{{ cores | default(2) }}"
        scsi1: ceph:5
    - disk_resize: {disk: scsi0, size: "{{ size | default('10G') }}"}
    - vm_config:
        cipassword: sweep-password
        net0: {tag: "{{ vlan | default(10) }}"}
        ipconfig0: ip=dhcp
        cicustom: vendor=local:snippets/v.yml
    - cloudinit_regen:
    - vm_power: {state: started}
    - vm_power: {state: rebooted, only_if_needed: true}
    - vm_wait:
"##;

pub struct Scenario {
    pub cluster: &'static str,
    pub hosts: &'static str,
    /// Run once, cleanly, to make the cluster that every case starts from.
    pub setup: Option<&'static str>,
    pub tasks: &'static str,
    pub variables: &'static str,
}

/// Given the cluster before a case and as it is now, says what is wrong.
type Invariant = fn(&State, &State) -> Result<(), String>;

/// What a sweep asks for besides the same end state.
#[derive(Clone, Copy)]
pub struct Rules {
    /// It is checked after each kill, and again and again during each run. A sweep that has one also tries
    /// [`FAILURES`].
    pub invariant: Option<Invariant>,
    /// False for a play that tries its work anew in each run, and so boots its guests again.
    pub settles: bool,
    /// For `run` or `plan`, such as `--prune`.
    pub flags: &'static str,
    /// The plan is saved once, before any fault. Each run applies that file.
    pub saves_plan: bool,
}

impl Rules {
    pub const USUAL: Self = Self {
        invariant: None,
        settles: true,
        flags: "",
        saves_plan: false,
    };

    fn prepare(&self, lab: &Lab) {
        if self.saves_plan {
            lab.plan(&format!("--save plan.json {}", self.flags))
                .success();
        }
    }

    fn command(&self, lab: &Lab) -> Invocation {
        if self.saves_plan {
            return lab.project.pvbook("apply plan.json").json();
        }
        lab.command("run", self.flags).json()
    }

    #[track_caller]
    fn check(&self, lab: &Lab, before: &State, case: &Case) {
        if let Some(invariant) = self.invariant {
            assert_eq!(invariant(before, &lab.sim.state()), Ok(()), "{case:?}");
        }
    }

    fn run(&self, lab: &Lab, before: &State, case: &Case) -> Ran {
        if self.invariant.is_none() {
            return self.command(lab).run();
        }
        self.check(lab, before, case);
        let mut run = self.command(lab).spawn();
        eventually("the run's end", || {
            let has_ended = run.has_ended();
            self.check(lab, before, case);
            has_ended
        });
        run.wait()
    }
}

const MAKE: Scenario = Scenario {
    cluster: "",
    hosts: HOSTS,
    setup: None,
    tasks: ROLLOUT,
    variables: "",
};
const CHANGE: Scenario = Scenario {
    setup: Some(ROLLOUT),
    variables: "cores: 4, size: 20G, vlan: 20, edition: 2",
    ..MAKE
};
const DESTROY: Scenario = Scenario {
    setup: Some(ROLLOUT),
    tasks: "- vm_destroy: {stop: true}",
    ..MAKE
};

/// The parts of a value that differ between two good runs.
static CHANCE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?i)([0-9a-f]{2}:){5}[0-9a-f]{2}|(?:vmid=|vm-|base-|ci\.\w+=|from\.id=)[\w:]+|from\.volume=\w+|pvbook-ci-[\w-]+| boot=\d+|disk-\d+|\b\d+/vm";
    Regex::new(pattern).unwrap()
});

/// Everything about the guests that does not come from chance: ids aside, what two good runs must agree on.
pub fn end_state(state: &State) -> BTreeMap<String, String> {
    let mut facts = BTreeMap::from([("strays".to_owned(), format!("{:?}", state.strays()))]);
    facts.extend(state.objects.clone());
    for guest in state.guests.values() {
        let name = guest.name().unwrap_or("nameless");
        let mut note = |what: &str, value: String| {
            let earlier = facts.insert(
                format!("{name} {what}"),
                CHANCE.replace_all(&value, "").into_owned(),
            );
            assert_eq!(earlier, None, "two guests are named {name}");
        };
        let vendor = guest.received().map(|image| &image.vendor_data);
        note(
            "is",
            format!(
                "on {} running={} pool={:?} pending={:?} got={vendor:?}",
                guest.node, guest.running, guest.pool, guest.pending
            ),
        );
        note("boots", guest.boots.len().to_string());
        note("snapshots", format!("{:?}", guest.snapshot_names()));
        for (key, value) in guest.config.iter() {
            let random = ["smbios1", "vmgenid", "cipassword", "meta"].contains(&key.as_str());
            let size = state.disk(guest.vmid, key).map(|volume| volume.size);
            note(
                key,
                if random {
                    String::new()
                } else {
                    format!("{value} {size:?}")
                },
            );
        }
    }
    facts
}

/// The end state, and how many images, backups and snippets the storage `local` holds.
fn with_files(lab: &Lab) -> BTreeMap<String, String> {
    let mut facts = end_state(&lab.sim.state());
    for content in ["iso", "vztmpl", "import", "backup", "snippets"] {
        let file = lab.sim.file_path("pve1", &format!("local:{content}/any"));
        let count = file.and_then(|file| Some(std::fs::read_dir(file.parent()?).ok()?.count()));
        facts.insert(
            format!("{content} files"),
            count.unwrap_or_default().to_string(),
        );
    }
    facts
}

#[derive(Debug, Clone)]
enum Case {
    /// A fault rule for one request.
    Fault(String),
    /// As `Fault`, but it may take a second run to finish the work.
    Failure(String),
    /// SIGKILL once the request with this number has arrived, or has run.
    Kill(u64, When),
}

/// A rule's path for a request. UPIDs differ from run to run.
fn pattern(request: &Request) -> String {
    let parts = request
        .path
        .split('/')
        .map(|part| if part.starts_with("UPID:") { "*" } else { part });
    format!(
        "method={},path={}$",
        request.method,
        parts.collect::<Vec<_>>().join("/")
    )
}

impl Scenario {
    fn lab(&self, state_file: Option<PathBuf>) -> Lab {
        let lab = Lab::start(Options {
            state_file,
            time_scale: 0.002,
            ..Lab::options(self.cluster)
        })
        .hosts(self.hosts);
        // A reboot that got no answer is given a third of this to begin.
        lab.project.write(
            "inventory/group_vars/all.yml",
            &format!("{{pve_retry_timeout: 9, {}}}", self.variables),
        );
        lab.play(self.tasks);
        lab
    }

    /// Tries every `stride`th case, and at least one fault on every write. Prints what it tried.
    pub fn sweep(&self, name: &str, stride: usize) {
        self.sweep_under(name, stride, Rules::USUAL);
    }

    pub fn sweep_under(&self, name: &str, stride: usize, rules: Rules) {
        let scratch = tempfile::tempdir().unwrap();
        let state_file = self.setup.map(|tasks| {
            let path = scratch.path().join("state");
            let lab = Scenario {
                tasks,
                variables: "",
                ..*self
            }
            .lab(None);
            let kept = Simulator::start(Options {
                state_file: Some(path.clone()),
                ..Lab::options(self.cluster)
            })
            .unwrap();
            let run = lab
                .command("run", "")
                .env("PVE_URL", kept.url())
                .env("PVE_TOKEN", kept.token());
            run.env("PVE_FINGERPRINT", kept.fingerprint())
                .run()
                .success();
            kept.stop().unwrap();
            path
        });
        let clean = self.lab(state_file.clone());
        rules.prepare(&clean);
        let (ran, requests) = clean.recording(|| rules.command(&clean).run().success());
        assert!(ran.changed() > 0);
        let expected = with_files(&clean);

        let (mut cases, mut seen, mut count) = (Vec::new(), BTreeMap::<String, u32>::new(), 0);
        for request in &requests {
            let nth = *seen
                .entry(pattern(request))
                .and_modify(|nth| *nth += 1)
                .or_insert(1);
            let faults = FAULTS
                .iter()
                .filter(|fault| **fault != "no-worker" || request.upid.is_some());
            let faults =
                faults.map(|fault| Case::Fault(format!("{fault},{},nth={nth}", pattern(request))));
            let kills = [When::Before, When::After].map(|when| Case::Kill(request.number, when));
            let mut failures = Vec::new();
            if rules.invariant.is_some() {
                let kinds = if request.upid.is_some() {
                    FAILURES.len()
                } else {
                    1
                };
                for failure in &FAILURES[..kinds] {
                    failures.push(Case::Failure(format!(
                        "{failure},{},nth={nth}",
                        pattern(request)
                    )));
                }
            }
            // Reads outnumber writes, and all go through one retry loop.
            let stride = if request.is_write() {
                stride.min(11)
            } else {
                stride
            };
            for case in faults.chain(kills).chain(failures) {
                count += 1;
                cases.extend((count % stride == 0).then_some(case));
            }
        }
        let try_each = |cases: &[Case]| -> Vec<bool> {
            cases
                .iter()
                .map(|case| self.survives(case, state_file.clone(), &expected, rules))
                .collect()
        };
        // A case mostly waits, so the long form runs several at once.
        let share = cases.len().div_ceil(if stride == 1 { 6 } else { 1 });
        let struck: Vec<bool> = std::thread::scope(|scope| {
            let workers: Vec<_> = cases
                .chunks(share)
                .map(|cases| scope.spawn(|| try_each(cases)))
                .collect();
            workers
                .into_iter()
                .flat_map(|worker| worker.join().unwrap())
                .collect()
        });
        // How many polls a run makes varies, so a rule for a late one, or a kill by number, may find nothing.
        let on_write =
            |case: &Case| matches!(case, Case::Fault(rule) if !rule.contains("method=GET"));
        let (hit, missed): (Vec<_>, Vec<_>) = cases
            .iter()
            .zip(&struck)
            .filter(|(case, _)| on_write(case))
            .partition(|(_, struck)| **struck);
        assert!(
            hit.len() >= missed.len(),
            "faults that were aimed at writes did not strike: {missed:?}"
        );
        let struck = struck.iter().filter(|struck| **struck).count();
        let writes = requests.iter().filter(|request| request.is_write()).count();
        println!(
            "{name}: {} requests, {writes} writes; {} cases passed, the fault struck in {struck}",
            requests.len(),
            cases.len()
        );
        assert!(
            stride > 1 || struck * 2 > cases.len(),
            "only {struck} of {} faults struck",
            cases.len()
        );
    }

    /// Whether the fault struck. Panics if the cluster does not end as `expected`.
    fn survives(
        &self,
        case: &Case,
        state_file: Option<PathBuf>,
        expected: &BTreeMap<String, String>,
        rules: Rules,
    ) -> bool {
        let lab = self.lab(state_file);
        rules.prepare(&lab);
        let before = lab.sim.state();
        let struck = match case {
            Case::Fault(rule) => {
                lab.inject(rule);
                None
            }
            Case::Failure(rule) => {
                lab.inject(rule);
                let ran = rules.run(&lab, &before, case);
                assert!(matches!(ran.code, Some(0 | 1 | 2 | 4)), "{case:?}\n{ran}");
                lab.sim.clear_faults();
                None
            }
            Case::Kill(number, when) => Some(kill_at(&lab, rules.command(&lab), *number, *when)),
        };
        let mut ran = rules.run(&lab, &before, case);
        // A create, or a container's clone, has claimed its id before its worker starts; only root clears that lock.
        let lost_worker = |request: &Request| {
            let path = &request.path;
            request.fault.is_some()
                && (path.ends_with("/qemu")
                    || path.ends_with("/lxc")
                    || (path.contains("/lxc/") && path.ends_with("/clone")))
        };
        if matches!(case, Case::Fault(rule) if rule.starts_with("no-worker"))
            && lab.sim.writes().iter().any(lost_worker)
        {
            assert_eq!(lab.follow_advice(&ran), 1, "{case:?}\n{ran}");
            ran = rules.command(&lab).run();
        }
        assert!(ran.code == Some(0), "{case:?}\n{ran}");
        lab.sim.clear_faults();
        lab.sim.wait_idle();
        rules.check(&lab, &before, case);
        let found = with_files(&lab);
        // A failure between a shutdown and a start is followed by a start of the old system.
        let counts_boots = rules.settles && !matches!(case, Case::Failure(_));
        let differing: Vec<_> = expected
            .keys()
            .chain(found.keys())
            .filter(|key| counts_boots || !key.ends_with(" boots"))
            // A killed run's lease stays until a run has something to write.
            .filter(|key| !(matches!(case, Case::Kill(..)) && is_lease(key)))
            .filter(|key| expected.get(*key) != found.get(*key))
            .map(|key| (key, expected.get(key), found.get(key)))
            .collect();
        assert!(differing.is_empty(), "{case:?}\n{differing:#?}\n{ran}");
        if rules.settles {
            let again = lab.without_writes(|| rules.command(&lab).run().success());
            assert_eq!(again.changed(), 0, "{case:?}\n{again}");
        }
        struck.unwrap_or_else(|| {
            lab.sim
                .requests()
                .iter()
                .any(|request| request.fault.is_some())
        })
    }
}

/// Runs the play and kills it while the simulator holds that request. False if the run ended sooner.
fn kill_at(lab: &Lab, command: Invocation, number: u64, when: When) -> bool {
    let ((arrived, arrival), (killed, death)) = (mpsc::channel(), mpsc::channel::<()>());
    lab.sim.hook(number, when, move || {
        let _ = (arrived.send(()), death.recv());
    });
    let mut run = command.spawn();
    let mut struck = false;
    eventually("the request or the run's end", || {
        struck = arrival.try_recv().is_ok();
        struck || run.has_ended()
    });
    run.kill();
    drop(killed);
    struck
}

#[test]
fn a_rollout_survives_a_sample_of_faults() {
    MAKE.sweep("rollout", 101);
}

#[test]
fn a_change_to_a_running_fleet_survives_a_sample_of_faults() {
    CHANGE.sweep("change", 101);
}

#[test]
fn a_destroy_survives_a_sample_of_faults() {
    DESTROY.sweep("destroy", 41);
}

#[test]
#[ignore = "the long form"]
fn full_sweep_of_a_rollout() {
    MAKE.sweep("rollout", 1);
}

#[test]
#[ignore = "the long form"]
fn full_sweep_of_a_change() {
    CHANGE.sweep("change", 1);
}

#[test]
#[ignore = "the long form"]
fn full_sweep_of_a_destroy() {
    DESTROY.sweep("destroy", 1);
}

/// For each `name: scenario, rules, stride;`, a test of every `stride`th case and the long form.
macro_rules! sweeps {
    ($($name:ident: $scenario:expr, $rules:expr, $stride:literal;)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn survives_a_sample_of_faults() {
                $scenario.sweep_under(module_path!(), $stride, $rules);
            }

            #[test]
            #[ignore = "the long form"]
            fn full_sweep() {
                $scenario.sweep_under(module_path!(), 1, $rules);
            }
        }
    )*};
}
pub(crate) use sweeps;
