//! Lines in a pipe, JSON events, the recap, and readers that go wrong.

use std::io::Read;

use serde_json::json;

use super::project;
use crate::support::eventually;

const MARK: &str = "copy: {dest: '{{ inventory_hostname }}.done', content: ''}";

#[test]
fn a_pipe_gets_one_plain_line_per_host_and_task() {
    let project = project(&[
        "{name: greet, debug: {msg: hello}}",
        "{name: never, fail: {}, when: false}",
    ]);
    let ran = project
        .pvbook("run site.yml -i hosts -l web1")
        .env("TERM", "xterm")
        .run()
        .success();
    let expected = "\nPLAY Site (1 host)\nok       web1  greet\n    hello\nskipped  web1  never\n\n\
                    RECAP\nweb1 : ok=1 changed=0 unreachable=0 failed=0 skipped=1\n";
    assert!(ran.stdout.starts_with(expected), "{ran}");
}

#[test]
fn json_lines_end_with_the_recap() {
    let project = project(&["{name: greet, debug: {msg: '{{ item }}'}, loop: [a]}", MARK]);
    let ran = project.json("run site.yml -i hosts -l web1 -vvv").success();
    assert_eq!(ran.events("play")[0]["hosts"], json!(["web1"]));
    assert_eq!(ran.events("item")[0]["result"]["msg"], "a");
    assert_eq!(ran.events("task")[1]["location"], "site.yml:6");
    assert!(
        ran.stdout
            .lines()
            .last()
            .unwrap()
            .starts_with(r#"{"event":"recap","hosts":{"web1":{"ok":2,"changed":1,"#)
    );
}

#[test]
fn the_recap_groups_failures_and_its_retry_command_works() {
    let failing = "{name: check, fail: {msg: '{{ inventory_hostname }} is full'}, when: inventory_hostname != spared}";
    let project = project(&[failing]);
    for limit in ["", "-l web", "--limit=web", "-vlweb"] {
        let ran = project
            .run(&format!("run site.yml {limit} -i hosts -e spared=web2"))
            .exits(2);
        let ran = ran.says("Failed on web1, web3: check (site.yml:5)\n\nTo retry:");
        let (_, arguments) = ran
            .stdout
            .lines()
            .last()
            .unwrap()
            .split_once("pvbook ")
            .unwrap();
        assert_eq!(
            Vec::from_iter(project.json(arguments).exits(2).recap().into_keys()),
            ["web1", "web3"]
        );
    }
}

#[test]
fn a_closed_pipe_does_not_stop_the_run() {
    let project = project(&[
        "debug: {msg: \"{{ 'x' * 200000 }}\"}",
        "command: sleep 0.1",
        MARK,
    ]);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let ran = project
        .pvbook("run site.yml -i hosts")
        .stdout(writer)
        .run()
        .success();
    assert_eq!(ran.stderr, "");
    assert!(project.path("web3.done").exists());
}

#[test]
fn a_reader_that_stalls_holds_up_nothing_and_loses_nothing() {
    // More than is kept in memory.
    let project = project(&[
        "{debug: {msg: \"{{ item ~ 'x' * 500000 }}\"}, loop: [0, 1, 2, 3, 4, 5, 6]}",
        MARK,
    ]);
    let (mut reader, writer) = std::io::pipe().unwrap();
    let mut running = project
        .pvbook("run site.yml -i hosts")
        .stdout(writer)
        .spawn();
    eventually("the last task", || {
        running.has_ended() || project.path("web3.done").exists()
    });
    let mut output = String::new();
    reader.read_to_string(&mut output).unwrap();
    running.wait().success();
    let long = output.lines().filter(|line| line.len() == 500_005);
    let items: Vec<&str> = long.map(|line| &line[4..5]).collect();
    assert_eq!(items.concat(), "0123456".repeat(3));
    assert!(output.contains("RECAP"));
}

#[test]
#[cfg(target_os = "linux")]
fn output_that_cannot_be_written_is_an_error_once_the_run_has_ended() {
    let project = project(&[MARK]);
    let full = std::fs::File::options()
        .write(true)
        .open("/dev/full")
        .unwrap();
    project
        .pvbook("run site.yml -i hosts")
        .stdout(full)
        .run()
        .exits(1)
        .says("some output was lost");
    assert!(project.path("web3.done").exists());
}

#[test]
fn the_recap_accounts_for_the_time() {
    let project = project(&["{name: nap, command: sleep 0.1, throttle: 1}"]);
    let recap = project
        .json("run site.yml -i hosts")
        .success()
        .events("recap")
        .remove(0);
    assert!(
        recap["waits"]["throttle"].as_f64().unwrap() >= 0.1,
        "{recap}"
    );
    assert_eq!(recap["critical_path"][0]["name"], "nap");
    project
        .run("run site.yml -i hosts -v")
        .says("Critical path:")
        .says("s  throttle");
}

#[test]
fn lines_are_out_while_the_run_goes_on_so_a_kill_keeps_them() {
    let project = project(&["{name: early, debug: {}}", "pause: {seconds: 600}"]);
    let mut running = project.pvbook("run site.yml -i hosts -l web1").spawn();
    running.wait_for("early");
    running.kill().exits(137).never_says("RECAP");
}

#[test]
fn the_recap_groups_pve_tasks_that_failed_for_one_cause() {
    for (path, task) in [("resize", "Grow the disk"), ("clone", "Clone the template")] {
        let lab = crate::fleet::lab::Lab::new("").numbered(4);
        lab.inject(&format!("task-fails=out of space,path=/{path},rate=1"))
            .play(
                "- {name: Clone the template, vm_clone: {template: debian-12}}\n\
             - {name: Grow the disk, disk_resize: {disk: scsi0, size: 9G}}",
            );
        let ran = lab
            .command("run", "")
            .run()
            .exits(2)
            .says(&format!(": {task} (site.yml"));
        assert_eq!(ran.stdout.matches("Failed on ").count(), 1, "{ran}");
    }
}
