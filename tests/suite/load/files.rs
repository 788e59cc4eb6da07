use super::{messages, play};
use crate::support::Project;

const TASKS: &str = "\
- name: Grüße
  debug:
    msg: |
      één
      {{ place }} {{ owner }} {{ ansible_forks }} {{ ansible_become_password | length }}
";

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

#[test]
fn encodings_and_line_ends_give_the_clean_result() {
    let savers: [fn(&str) -> Vec<u8>; 7] = [
        |text| text.into(),
        |text| text.replace('\n', "\r\n").into(),
        |text| text.replace('\n', "\r").into(),
        |text| format!("\u{feff}{text}").into(),
        |text| {
            text.replace(":\n", ":  \n")
                .replace("false\n", "false \t\n")
                .into()
        },
        |text| {
            utf16(
                &format!("\u{feff}{}", text.replace('\n', "\r\n")),
                u16::to_le_bytes,
            )
        },
        |text| utf16(&format!("\u{feff}{text}"), u16::to_be_bytes),
    ];
    let project = Project::new();
    for save in savers {
        project.write_bytes("sïte.yml", &save(&play(TASKS)));
        project.write_bytes("vars.yml", &save("place: 東京\n"));
        project.write_bytes(
            "ansible.cfg",
            &save("[defaults]\nforks = 7\ninventory = hosts\n"),
        );
        project.write_bytes("hosts", &save("# a\nlocalhost owner=José\n"));
        project.write_bytes("cluster.yml", &save("pve_version: 8.4\nname: lab\n"));
        project.write_bytes("password", &save("pässword\n"));
        let files = "-e @vars.yml --sim-cluster cluster.yml --become-password-file password";
        let ran = project.json(&format!("run sïte.yml {files}")).success();
        assert_eq!(messages(&ran), ["één\n東京 José 7 8\n"]);
        assert_eq!(ran.task("localhost", "Grüße").status, "ok");
    }
}

#[test]
fn another_encoding_is_named_and_never_guessed() {
    let project = Project::new();
    project.write_bytes("site.yml", b"- hosts: localhost\n  name: Gr\xfc\xdfe\n");
    project
        .run("run site.yml")
        .exits(1)
        .says("not UTF-8")
        .says("site.yml:2:11");
    project.write_bytes("site.yml", b"\xff\xfe-\0 \0h");
    project.run("run site.yml").exits(1).says("UTF-16");
    project.write_bytes("site.yml", &utf16(&play(TASKS), u16::to_le_bytes));
    project
        .run("run site.yml")
        .exits(1)
        .says("UTF-16 without a byte-order mark");
    project.write_bytes("ansible.cfg", b"[defaults]\nremote_user = jos\xe9\n");
    project
        .run("exec debug")
        .exits(1)
        .says("ansible.cfg is not UTF-8")
        .says("ansible.cfg:2:18");
}

#[test]
fn extra_variables_come_as_pairs_maps_and_files() {
    let project = super::with_tasks("- debug: {msg: \"{{ [a, b, c, d] }}\"}")
        .with("v.json", r#"{"d": [1], "a": 0}"#);
    let ran = project
        .json(r#"run site.yml -e @v.json -e 'a=1 b="two words"' -e '{c: yes}'"#)
        .success();
    assert_eq!(messages(&ran), [r#"["1","two words",true,[1]]"#]);
    project
        .run("run site.yml -e v.json")
        .exits(1)
        .says("put `@` before");
    project
        .run("run site.yml -e 'a=two words'")
        .exits(1)
        .says("not `name=value`");
}

#[test]
fn exec_takes_arguments_as_the_shell_split_them() {
    let project = Project::new();
    for arguments in [
        "'msg=two words'",
        "'msg=\"two words\"'",
        "'msg=two words' verbosity=0",
        "'{msg: two words}'",
    ] {
        assert_eq!(
            messages(&project.json(&format!("exec debug {arguments}")).success()),
            ["two words"]
        );
    }
    project.run("exec command touch 'two words'").success();
    assert!(project.path("two words").exists());
    project
        .run("exec debug mgs=x")
        .exits(1)
        .says("did you mean `msg`?");
}
