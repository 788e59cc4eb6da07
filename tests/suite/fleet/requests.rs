//! How many requests a rollout costs. Counts are stable where times are not; `benches/` has the times.

use super::lab::Lab;

#[test]
fn a_vm_costs_few_requests_and_an_unchanged_one_a_read_for_each_task() {
    let lab = Lab::new("").numbered(30);
    lab.play(
        "
        - vm_clone: {template: debian-12}
        - vm_config: {cores: 2, memory: 2048, ciuser: admin}
        - disk_resize: {disk: scsi0, size: 10G}
        - vm_power: {state: started}
        ",
    );
    let (_, first) = lab.recording(|| lab.run().success());
    // How often a task is polled depends on how busy this machine is.
    let unpolled = first.iter().filter(|request| !request.path.contains("/tasks")).count();
    assert!(unpolled <= 30 * 14 + 20, "{unpolled}");
    let (_, again) = lab.recording(|| lab.plan("--exit-code").success());
    assert!(again.len() <= 30 * 4 + 5, "{}", again.len());
}
