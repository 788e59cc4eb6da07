//! `pvbook vault`, and vaults in a run.

use rustix::process::Signal;

use crate::support::Project;

const PLAIN: &str = "from_file: tulip-4711\n";
const PLAY: &str = r#"
    - hosts: localhost
      gather_facts: false
      vars_files: [secrets.yml, inline.yml]
      tasks:
        - assert: {that: ["from_file | length == 10", "inline | reverse == '2180-dihcro'"]}
"#;

fn project() -> Project {
    Project::new()
        .with("key", "sesame\n")
        .with("other", "barley\n")
        .with("secrets.yml", PLAIN)
        .with("site.yml", PLAY)
}

/// `secrets.yml` in format 1.1 and `inline.yml` in format 1.2, under different passwords.
fn sealed() -> Project {
    let project = project();
    project
        .run("vault encrypt secrets.yml --vault-password-file key")
        .success();
    let inline = project
        .pvbook("vault encrypt-string -n inline --vault-id prod@other")
        .stdin("orchid-0812")
        .run();
    project.write("inline.yml", &inline.success().stdout);
    project
}

#[test]
fn a_file_survives_the_round_trip() {
    let project = sealed();
    assert!(
        project
            .read("secrets.yml")
            .starts_with("$ANSIBLE_VAULT;1.1;AES256\n")
    );
    assert!(
        project
            .read("inline.yml")
            .contains("$ANSIBLE_VAULT;1.2;AES256;prod\n")
    );
    assert_eq!(
        project
            .run("vault view secrets.yml --vault-id key")
            .success()
            .stdout,
        PLAIN
    );
    project
        .run("vault decrypt secrets.yml --vault-id other --vault-id key")
        .success();
    assert_eq!(project.read("secrets.yml"), PLAIN);
}

#[test]
fn a_password_file_fits_with_a_byte_order_mark_and_any_line_end() {
    let project = sealed().with("marked", "\u{feff}sesame\r\n");
    let wide: Vec<u8> = "\u{feff}sesame\r\n"
        .encode_utf16()
        .flat_map(u16::to_be_bytes)
        .collect();
    project.write_bytes("wide", &wide);
    for file in ["marked", "wide"] {
        assert_eq!(
            project
                .run(&format!("vault view secrets.yml --vault-id {file}"))
                .success()
                .stdout,
            PLAIN
        );
        project
            .run(&format!("run site.yml --vault-id {file} --vault-id other"))
            .success();
    }
    project.write("new.yml", PLAIN);
    project
        .run("vault encrypt new.yml --vault-id marked")
        .success()
        .says("marked begins with a byte-order mark");
    project.run("vault view new.yml --vault-id key").success();
}

#[test]
fn a_vault_that_was_made_with_the_mark_in_its_password_still_opens() {
    let project = project().with("marked", "\u{feff}sesame\r\n");
    let line = "exec copy \"dest=old.yml content={{ 'old text' | vault('\u{feff}sesame') }}\"";
    project.run(line).success();
    project.run("vault view old.yml --vault-id key").exits(1);
    assert_eq!(
        project
            .run("vault view old.yml --vault-id marked")
            .success()
            .stdout,
        "old text"
    );
}

#[test]
fn a_signal_during_an_edit_leaves_no_plain_text_and_keeps_what_was_saved() {
    let editor = "#!/bin/sh\necho 'more: 1' >>\"$1\"\necho editing\nexec sleep 60\n";
    for signal in [Signal::TERM, Signal::USR1, Signal::ALARM] {
        let project = sealed().with_script("editor", editor).with("tmp/other", "");
        let before = project.read("secrets.yml");
        let edit = project
            .pvbook("vault edit secrets.yml --vault-id key")
            .env("EDITOR", "./editor");
        let mut edit = edit.env("TMPDIR", project.path("tmp")).spawn();
        edit.wait_for("editing");
        edit.signal(signal);
        edit.wait().exits(1).says("the file is unchanged");
        assert_eq!(project.read("secrets.yml"), before);
        let entries = std::fs::read_dir(project.path("tmp"))
            .unwrap()
            .map(|entry| entry.unwrap().path());
        let left: Vec<_> = entries.filter(|path| !path.ends_with("other")).collect();
        assert_eq!(left.len(), 1, "{left:?}");
        let kept = project
            .pvbook("vault view --vault-id key")
            .arg(&left[0])
            .run()
            .success();
        assert_eq!(kept.stdout, format!("{PLAIN}more: 1\n"));
    }
}

#[test]
fn a_run_takes_passwords_from_scripts() {
    let project = sealed()
        .with_script("plain.sh", "#!/bin/sh\necho sesame\n")
        .with_script(
            "keys-client.sh",
            "#!/bin/sh\n[ \"$*\" = '--vault-id prod' ] && echo barley\n",
        );
    project
        .run("run site.yml --vault-password-file plain.sh --vault-id prod@keys-client.sh")
        .success();
    project
        .run("run site.yml --vault-id dev@keys-client.sh")
        .exits(1)
        .says("the script ended with");
    project
        .run("run site.yml --vault-id key")
        .exits(2)
        .says("encrypted for the id `prod`");
}

#[test]
fn one_bad_file_leaves_all_files_alone() {
    let project = sealed().with("plain.yml", PLAIN);
    let before = project.read("secrets.yml");
    project.write("cut.yml", &before[..before.len() - 30]);
    project
        .run("vault encrypt plain.yml secrets.yml --vault-id key")
        .exits(1)
        .says("already encrypted");
    project
        .run("vault decrypt secrets.yml cut.yml --vault-id key")
        .exits(1)
        .says("cut.yml");
    project
        .run("vault decrypt secrets.yml --vault-id other")
        .exits(1)
        .says("no vault password fits");
    project
        .run("vault encrypt plain.yml --vault-id a@key --vault-id b@other")
        .exits(1)
        .says("--encrypt-vault-id");
    assert_eq!(
        (project.read("secrets.yml"), project.read("plain.yml")),
        (before, PLAIN.into())
    );
}

#[test]
fn an_edit_is_saved_only_if_the_editor_succeeds() {
    let project = sealed().with_script(
        "editor",
        "#!/bin/sh\necho 'more: 1' >>\"$2\"\necho \"$2\" >draft\nexit $1\n",
    );
    let edit = |editor: &str| {
        project
            .pvbook("vault edit secrets.yml --vault-id key")
            .env("EDITOR", editor)
            .run()
    };
    let before = project.read("secrets.yml");
    edit("./editor 1").exits(1).says("the file is unchanged");
    edit("true").success();
    assert_eq!(project.read("secrets.yml"), before);
    edit("./editor 0").success();
    assert_eq!(
        project.run("vault view secrets.yml --vault-id key").stdout,
        format!("{PLAIN}more: 1\n")
    );
    assert!(!std::path::Path::new(project.read("draft").trim()).exists());
}

#[test]
fn no_secret_reaches_the_output() {
    let tasks = r#"
        - hosts: localhost
          gather_facts: false
          vars_files: [secrets.yml, inline.yml]
          ignore_errors: true
          tasks:
            - debug: {msg: "{{ from_file }} {{ inline }}"}
            - debug: {msg: "{{ inline | upper | human_to_bytes }}"}
            - debug: {msg: "{{ {}[from_file | upper] }}"}
    "#;
    let ran = sealed()
        .with("site.yml", tasks)
        .run("run site.yml -vvv --vault-id key --vault-id other")
        .success();
    ran.says("may come from a vault")
        .never_says("4711")
        .never_says("0812");
}

#[test]
#[ignore = "needs Ansible"]
fn ansible_reads_what_pvbook_wrote() {
    sealed()
        .ansible_playbook("site.yml --vault-id key --vault-id prod@other")
        .success();
}

#[test]
#[ignore = "needs Ansible"]
fn pvbook_reads_what_ansible_wrote() {
    let project = project();
    let ansible = |arguments: &str| {
        project
            .program("ansible-vault", arguments)
            .run()
            .success()
            .stdout
    };
    ansible("encrypt secrets.yml --vault-id dev@key");
    project.write(
        "inline.yml",
        &ansible("encrypt_string orchid-0812 -n inline --vault-password-file other"),
    );
    project
        .run("run site.yml --vault-id key --vault-id other")
        .success();
    assert_eq!(
        project.run("vault view secrets.yml --vault-id key").stdout,
        PLAIN
    );
}

#[test]
fn a_vaulted_variable_is_told_from_a_plain_one() {
    let project = Project::new().with("pass", "key");
    let vaulted = project
        .run("vault encrypt-string --vault-password-file pass --name hidden tulip-4711")
        .success();
    project.write("vars.yml", &format!("{}\nopen: text\n", vaulted.stdout));
    let line = "exec debug \"msg={{ [hidden is vault_encrypted, open is vault_encrypted] }}\" -e @vars.yml";
    let ran = project
        .json(&format!("{line} --vault-password-file pass"))
        .success();
    assert_eq!(
        ran.tasks()[0].result["msg"],
        serde_json::json!([true, false])
    );
}

#[test]
fn rekey_changes_all_files_or_none() {
    let project = Project::new()
        .with("old", "old password")
        .with("new", "new password")
        .with("one.yml", "a: 1\n")
        .with("two.yml", "b: 2\n");
    project
        .run("vault encrypt one.yml --vault-password-file old")
        .success();
    let rekey = "vault rekey one.yml two.yml --vault-password-file old --new-vault-id prod@new";
    project.run(rekey).exits(1).says("no file was changed");
    project
        .run("vault encrypt two.yml --vault-password-file old")
        .success();
    // Standard input can be read by this name, and not replaced.
    project
        .pvbook(&rekey.replace("two.yml", "/dev/fd/0"))
        .stdin(&project.read("two.yml"))
        .run()
        .exits(1)
        .says("no file was changed");
    project.run(rekey).success();
    assert!(
        project
            .read("one.yml")
            .starts_with("$ANSIBLE_VAULT;1.2;AES256;prod\n")
    );
    project
        .run("vault view one.yml --vault-password-file old")
        .exits(1);
    let viewed = project
        .run("vault view one.yml two.yml --vault-password-file new")
        .success();
    assert_eq!(viewed.stdout, "a: 1\nb: 2\n");
}
