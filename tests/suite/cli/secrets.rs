//! No reporter shows a secret, or lets a target's text steer the terminal.

use super::project;
use crate::support::Project;

/// Everything that a run prints or writes, in each of its forms.
fn all_output(project: &Project, flags: &str) -> String {
    let mut all = String::new();
    for command in [
        "run -D",
        "run -D -vvv",
        "run -D --output json",
        "plan",
        "plan --output json",
    ] {
        let ran = project.run(&format!(
            "{command} site.yml -i hosts -l web1 --junit r.xml --timeline t.html {flags}"
        ));
        assert!(matches!(ran.code, Some(0 | 2)), "{ran}");
        all.extend([
            ran.stdout,
            ran.stderr,
            project.read("r.xml"),
            project.read("t.html"),
        ]);
        let _ = std::fs::remove_file(project.path("out"));
    }
    all
}

#[test]
fn secrets_from_the_environment_and_password_files_are_masked_everywhere() {
    let project = project(&[
        "{name: 'use {{ token }}', command: 'echo {{ token }}'}",
        "debug: {msg: '{{ token | urlencode }} {{ token | to_json }}'}",
        "copy: {dest: out, content: '{{ token }} {{ lookup(\"file\", \"password\") }}'}",
        "fail: {msg: 'bad {{ token }}'}",
    ])
    .with(
        "group_vars/all.yml",
        "token: \"{{ lookup('env', 'PVE_TOKEN') }}\"\n",
    )
    .with("password", "canary two\n")
    .with_env("PVE_TOKEN", "ops@pve!ci=canary/é&one");
    let all = all_output(&project, "--become-password-file password");
    assert!(
        all.contains("bad ops@pve!ci=********") && !all.contains("canary"),
        "{all}"
    );
}

#[test]
fn no_log_hides_results_diffs_items_and_the_retry_command() {
    let project = project(&[
        "{copy: {dest: out, content: '{{ word }}'}, no_log: true}",
        "{debug: {msg: '{{ item }}'}, loop: ['{{ word }}'], no_log: true}",
        "{fail: {msg: '{{ word }}'}, no_log: true}",
    ]);
    let all = all_output(&project, "-e word=canary");
    assert!(
        all.contains("-e (as before)") && !all.contains("canary"),
        "{all}"
    );
}

#[test]
fn a_common_word_as_a_password_leaves_the_events_readable() {
    for password in ["ok", "changed", "task", "1", "\"", "web1"] {
        let ran = project(&["{name: hi, debug: {}}"])
            .with_env("PVE_PASSWORD", password)
            .json("run site.yml -i hosts");
        assert_eq!(
            (
                ran.task("web1", "hi").status.as_str(),
                ran.recap()["web1"].ok
            ),
            ("ok", 1)
        );
    }
}

#[test]
fn control_characters_from_a_target_are_spelt_out() {
    let project = project(&[
        "{command: cat evil, register: got, check_mode: false}",
        "{name: '{{ got.stdout | default(1) }}', copy: {dest: out, src: evil}}",
        "fail: {msg: '{{ got.stdout }}'}",
    ])
    .with("evil", "a\x1b]0;title\x07\rb\u{9b}2J\u{202e}\x7f");
    let all = all_output(&project, "");
    assert!(all.contains(r"a\u{1b}]0;title"), "{all}");
    assert!(
        !all.contains(|c: char| (c.is_control() && c != '\n') || c == '\u{202e}'),
        "{all:?}"
    );
    let ran = project.json("run site.yml -i hosts");
    assert_eq!(
        ran.task("web1", "command").result["stdout"],
        project.read("evil")
    );
}
