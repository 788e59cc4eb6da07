//! Files as people save them: with a byte-order mark, in UTF-16, and with any line ends.

use std::fs;

use super::tasks::{LOCAL, RUN, project};

const KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl";

/// `text` as various editors save it.
fn forms(text: &str) -> [Vec<u8>; 5] {
    let windows = format!("\u{FEFF}{}", text.replace('\n', "\r\n"));
    [
        format!("\u{FEFF}{text}").into(),
        text.replace('\n', "\r\n").into(),
        text.replace('\n', "\r").into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.into(),
    ]
}

/// Runs `task` twice on a file that holds `before`, and gives what it holds then.
fn edited(task: &str, before: &[u8]) -> Vec<u8> {
    let project = project(LOCAL, &format!("name: first, {task}\nname: again, {task}"));
    project.write_bytes("file", before);
    let ran = project.json(RUN).success();
    assert_eq!(
        ran.task("box", "again").status,
        "ok",
        "{task} on {}",
        before.escape_ascii()
    );
    fs::read(project.path("file")).unwrap()
}

fn check(task: &str, before: &str, after: &str) {
    for (before, after) in forms(before).iter().zip(forms(after)) {
        assert_eq!(
            edited(task, before).escape_ascii().to_string(),
            after.escape_ascii().to_string(),
            "{task}"
        );
    }
}

#[test]
fn an_edit_finds_its_place_and_keeps_the_mark_and_the_line_ends() {
    check(
        "lineinfile: {path: file, regexp: '^a=\\d$', line: a=2}",
        "a=1\nb=1",
        "a=2\nb=1",
    );
    check(
        "lineinfile: {path: file, line: top, insertbefore: BOF}",
        "a\nb\n",
        "top\na\nb\n",
    );
    check(
        "lineinfile: {path: file, line: 'C:\\root'}",
        "a\nb",
        "a\nb\nC:\\root\n",
    );
    check(
        "lineinfile: {path: file, regexp: ^b, line: b}",
        "a\nb",
        "a\nb",
    );
    check(
        "replace: {path: file, regexp: '^a=.*$', replace: a=2}",
        "a=1\nb\n",
        "a=2\nb\n",
    );
    check(
        "blockinfile: {path: file, block: new, marker: '{mark}'}",
        "BEGIN\nold\nEND",
        "BEGIN\nnew\nEND",
    );
    check(
        "ini_file: {path: file, section: s, option: a, value: 2}",
        "[s]\na = 1\nb = 1",
        "[s]\na = 2\nb = 1",
    );
}

#[test]
fn a_system_table_gets_no_second_entry() {
    check(
        "sysctl: {sysctl_file: file, name: a.b, value: 2, reload: false}",
        "a.b=1\nc=1\n",
        "a.b=2\nc=1\n",
    );
    check(
        "mount: {fstab: file, path: /a, src: new, fstype: xfs, state: present}",
        "old /a xfs defaults 0 0\n# end",
        "new /a xfs defaults 0 0\n# end",
    );
    let task = format!("known_hosts: {{path: file, name: a, key: 'a {KEY}', state: absent}}");
    check(&task, &format!("a {KEY}\nb {KEY}\n"), &format!("b {KEY}\n"));
}

#[test]
fn each_line_of_a_mixed_file_keeps_its_own_end() {
    let after = edited(
        "lineinfile: {path: file, regexp: ^b, line: b2}",
        b"a\nb\r\nc\rd\r\ne\r\n",
    );
    assert_eq!(after, b"a\nb2\r\nc\rd\r\ne\r\n");
}

#[test]
fn a_task_that_spells_out_a_carriage_return_or_a_mark_can_remove_it() {
    assert_eq!(
        edited("replace: {path: file, regexp: '\\r$'}", b"a\r\nb\r\n"),
        b"a\nb\n"
    );
    assert_eq!(
        edited(
            "replace: {path: file, regexp: '^\\ufeff'}",
            b"\xef\xbb\xbfa\r\n"
        ),
        b"a\r\n"
    );
}

#[test]
fn a_cron_job_keeps_windows_line_ends_out_of_its_command() {
    let task = "cron: {cron_file: HERE/file, name: trim, user: root, job: fstrim}";
    let after = edited(
        task,
        b"# note\r\n#Ansible: trim\r\n* * * * * root fstrim\r\n",
    );
    assert_eq!(
        after,
        b"# note\r\n#Ansible: trim\r\n* * * * * root fstrim #\r\n"
    );
    assert_eq!(
        edited(task, b"a=1\r\nb=1"),
        b"a=1\r\nb=1\r\n#Ansible: trim\r\n* * * * * root fstrim #\r\n"
    );
    let mixed = edited(task, b"a=1\n#Ansible: trim\n* * * * * root fstrim\r\n");
    assert_eq!(mixed, b"a=1\n#Ansible: trim\n* * * * * root fstrim #\n");
    assert_eq!(
        edited(task, b"a=1\r"),
        b"a=1\r#Ansible: trim\r* * * * * root fstrim\r"
    );
    check(
        "cron: {cron_file: HERE/file, name: a, env: true, job: two}",
        "a=1\nb=1\n",
        "a=\"two\"\nb=1\n",
    );
}

#[test]
fn a_marker_without_its_partner_takes_no_lines_with_it() {
    let task = "blockinfile: {path: file, block: new, marker: '{mark}', insertbefore: BOF}";
    assert_eq!(
        edited(task, b"mine\nEND\n"),
        b"BEGIN\nnew\nEND\nmine\nEND\n"
    );
}

#[test]
fn a_script_runs_however_it_was_saved() {
    for script in forms("#!/bin/sh\necho one\necho two\n") {
        let project = project(LOCAL, "name: script, script: hello.sh");
        project.write_bytes("hello.sh", &script);
        assert_eq!(
            project.json(RUN).success().task("box", "script").result["stdout"],
            "one\ntwo\n"
        );
    }
}

#[test]
fn text_is_written_in_the_encoding_that_the_task_names() {
    let expected: [(&str, &[u8]); 4] = [
        ("cp1252", b"\x80\n"),
        ("iso8859_15", b"\xa4\n"),
        ("utf-16", b"\xff\xfe\xac\x20\n\0"),
        ("utf-8-sig", b"\xef\xbb\xbf\xe2\x82\xac\n"),
    ];
    let task = "template: {src: t.j2, dest: out, output_encoding: '{{ name }}'}";
    let project = project(LOCAL, task).with("t.j2", "€\n");
    for (name, bytes) in expected {
        project.run(&format!("{RUN} -e name={name}")).success();
        assert_eq!(fs::read(project.path("out")).unwrap(), bytes, "{name}");
    }
    let refused = project.run(&format!("{RUN} -e name=latin-1"));
    assert!(
        refused.stdout.contains("line 1 has a character"),
        "{}",
        refused.stdout
    );
    let task = "replace: {path: file, regexp: €, replace: £, encoding: windows-1252}";
    assert_eq!(edited(task, b"\x80 \xe9\r\n"), b"\xa3 \xe9\r\n");
}
