//! A plan can go to a CI log: it shows no private file, key or password, and still shows ordinary changes.

use std::os::unix::fs::PermissionsExt;

use crate::support::Project;

/// `site.yml` runs these tasks, which are in flow style, on this machine.
fn project(tasks: &[&str]) -> Project {
    let tasks: String = tasks.iter().map(|task| format!("    - {task}\n")).collect();
    let play = "- hosts: localhost\n  connection: local\n  gather_facts: false\n  tasks:\n";
    Project::new().with("site.yml", &format!("{play}{tasks}"))
}

fn write_with_mode(project: &Project, path: &str, text: &str, mode: u32) {
    project.write(path, text);
    std::fs::set_permissions(project.path(path), PermissionsExt::from_mode(mode)).unwrap();
}

/// All that `command` prints or reports, as text and as JSON.
fn all_output(project: &Project, command: &str) -> String {
    let mut all = String::new();
    for format in ["", "-vvv", "--output json"] {
        let ran =
            project.run(&format!("{command} site.yml {format} --junit r.xml --timeline t.html")).success();
        all.extend([ran.stdout, ran.stderr, project.read("r.xml"), project.read("t.html")]);
    }
    all
}

#[track_caller]
fn check(output: &str, shown: &[&str], hidden: &[&str]) {
    for text in hidden {
        let leaks: Vec<&str> = output.lines().filter(|line| line.contains(text)).collect();
        assert!(leaks.is_empty(), "{text:?} is shown in {leaks:#?}");
    }
    for text in shown {
        assert!(output.contains(text), "{text:?} is not in:\n{output}");
    }
}

#[test]
fn a_file_that_is_or_becomes_private_shows_only_how_many_lines_change() {
    let project = project(&[
        "copy: {dest: becomes, content: \"canary-new\\nmore\\n\", mode: '0640'}",
        "copy: {dest: was, content: canary-opened, mode: '0644'}",
        "copy: {dest: fresh, content: canary-fresh, mode: 'go='}",
        "copy: {dest: copied, src: source}",
        "lineinfile: {path: edited, line: canary-line}",
        "replace: {path: link, regexp: old, replace: new}",
        "lineinfile: {path: public, line: port 81}",
    ]);
    for (name, mode) in [("becomes", 0o644), ("was", 0o600), ("edited", 0o640), ("source", 0o600)] {
        write_with_mode(&project, name, "canary-old\n", mode);
    }
    std::os::unix::fs::symlink("edited", project.path("link")).unwrap();
    write_with_mode(&project, "public", "listen all\n", 0o644);
    for command in ["plan", "run --check --diff"] {
        let shown = ["+(2 new lines, private and not shown)", "0644 -> 0640", " listen all", "+port 81"];
        check(&all_output(&project, command), &shown, &["canary"]);
    }
}
