//! Everything at once: one request in five faulted, a node lost and restored, and two pvbook processes.

use pvbook_sim::{Options, TaskRecord, When};

use super::sweep::{ROLLOUT, end_state};
use crate::fleet::lab::Lab;

fn lab(count: u32, seed: u64) -> Lab {
    let host = |n: u32| {
        let id = if n.is_multiple_of(10) {
            String::new()
        } else {
            format!("pve_vmid: {}, ", 1000 + n)
        };
        let store = if n.is_multiple_of(4) {
            ", store: local-lvm"
        } else {
            ""
        };
        format!("vm{n}: {{{id}pve_node: pve{}{store}}}", n % 3 + 1)
    };
    // Any faster, and PVE's 10 s wait for a storage lock is shorter than a busy machine's own pauses.
    let options = Options {
        seed,
        listener_per_node: true,
        time_scale: 0.02,
        ..Lab::options("")
    };
    let lab = Lab::start(options).hosts(&(1..=count).map(host).collect::<Vec<_>>().join(", "));
    // Without the reboot, which two processes may rightly both ask for.
    lab.play(&ROLLOUT.replace(
        "    - vm_power: {state: rebooted, only_if_needed: true}\n",
        "",
    ));
    lab
}

fn campaign(count: u32, seed: u64) {
    let clean = lab(count, seed);
    clean.run().success();
    let mut expected = end_state(&clean.sim.state());

    let lab = lab(count, seed);
    // With an even seed the node that is lost is the template's, so clones die half-way.
    let node = if seed.is_multiple_of(2) {
        "pve1"
    } else {
        "pve2"
    };
    let (down, up) = ((**lab.sim).clone(), (**lab.sim).clone());
    lab.sim.hook(u64::from(count) * 25, When::After, move || {
        down.node_down(node).unwrap()
    });
    lab.sim.hook(u64::from(count) * 30, When::Before, move || {
        up.node_up(node).unwrap()
    });
    lab.inject("transient,rate=0.2");
    // A migration that dies with its node leaves a lock, which by default is waited on for ten minutes.
    let flags = "-e pve_lock_timeout=20";
    let both = [(); 2]
        .map(|()| lab.command("run", flags).json().spawn())
        .map(|run| run.wait());
    assert!(
        both.iter().all(|ran| matches!(ran.code, Some(0 | 2 | 4))),
        "{}",
        both[0]
    );
    let failed = |ran: &crate::support::Ran| {
        ran.recap()
            .values()
            .filter(|counts| counts.failed + counts.unreachable > 0)
            .count()
    };
    let first_failures = both.each_ref().map(failed);

    // The faults go on. A rerun may fail only for what PVE left, and then its advice must work.
    let (mut reruns, mut recoveries) = (0, 0);
    loop {
        reruns += 1;
        let ran = lab.run_with(flags);
        if ran.code == Some(0) {
            break;
        }
        let advised = lab.follow_advice(&ran);
        assert!(
            advised > 0 && reruns < 4,
            "{:#?}",
            ran.tasks()
                .iter()
                .filter(|task| task.result.get("msg").is_some())
                .collect::<Vec<_>>()
        );
        recoveries += advised;
    }
    lab.sim.clear_faults();
    lab.sim.wait_idle();
    // A migration that dies with its node leaves copies of disks, on either side, and so does one that times out on
    // its storage's lock.
    let mut state = lab.sim.state();
    let untidy = |task: &&TaskRecord| match task.exit_status.as_deref() {
        Some("unexpected status") => task.kind == "qmigrate" && task.node == node,
        end => end == Some("migration problems"),
    };
    let cut_off = state
        .tasks
        .iter()
        .filter(untidy)
        .map(|task| task.id.clone())
        .collect::<Vec<_>>();
    let copies = state
        .strays()
        .into_iter()
        .filter(|volume| cut_off.contains(&volume.owner.to_string()));
    let copies = copies
        .map(|volume| (volume.node.clone(), volume.volid.clone()))
        .collect::<Vec<_>>();
    state
        .volumes
        .retain(|volume| !copies.contains(&(volume.node.clone(), volume.volid.clone())));
    let mut found = end_state(&state);
    // Guests of the lost node were started a second time.
    for state in [&mut expected, &mut found] {
        state.retain(|key, _| !key.ends_with(" boots"));
    }
    let differences = found
        .iter()
        .filter(|(key, value)| expected.get(*key) != Some(value));
    let owners = state
        .strays()
        .into_iter()
        .map(|volume| volume.owner.to_string())
        .collect::<Vec<_>>();
    let their_tasks = state
        .tasks
        .iter()
        .filter(|task| owners.contains(&task.id))
        .collect::<Vec<_>>();
    assert_eq!(differences.collect::<Vec<_>>(), [], "{their_tasks:#?}");
    assert_eq!(found.len(), expected.len());
    lab.settled();
    let requests = lab.sim.requests();
    let faulted = requests
        .iter()
        .filter(|request| request.fault.is_some())
        .count();
    assert!(faulted * 10 > requests.len());
    println!(
        "seed {seed}: {count} VMs, {} requests, {faulted} faulted; hosts unfinished in the two first runs {first_failures:?}; \
         {reruns} reruns, {recoveries} recovery commands, {} copies of disks left",
        requests.len(),
        copies.len()
    );
}

#[test]
fn a_small_campaign_ends_as_a_clean_run_does() {
    campaign(10, 2);
}

#[test]
#[ignore = "the long form"]
fn full_campaign_that_loses_a_target_node() {
    campaign(200, 1);
}

#[test]
#[ignore = "the long form"]
fn full_campaign_that_loses_the_templates_node() {
    campaign(200, 2);
}
