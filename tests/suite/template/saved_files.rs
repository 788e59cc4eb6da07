//! Files on the control machine give the same values with a byte-order mark and with any line ends.

use serde_json::json;

use crate::support::Project;

const PLAY: &str = r#"
    - hosts: localhost
      gather_facts: false
      tasks:
        - include_vars: vars.yml
        - copy: {src: sealed, dest: "{{ playbook_dir }}/copied"}
        - name: read
          debug:
            msg:
              - "{{ lookup('file', 'text') }}"
              - "{{ lookup('template', 'text') }}"
              - "{{ query('lines', 'cat text') }}"
              - "{{ lookup('ini', 'port section=db file=settings.ini') }}"
              - "{{ lookup('csvfile', 'web1 file=hosts.csv delimiter=,') }}"
              - "{{ lookup('password', 'stored') }}"
              - "{{ lookup('file', 'sealed') == 'tulip-4711' }}"
              - "{{ first }}"
"#;

#[test]
fn lookups_and_vaults_read_a_file_however_it_was_saved() {
    let savers: [fn(&str) -> Vec<u8>; 4] = [
        |text| text.into(),
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        |text| text.replace('\n', "\r").into(),
        |text| {
            format!("\u{feff}{text}")
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect()
        },
    ];
    for save in savers {
        let project = Project::new()
            .with("site.yml", PLAY)
            .with("key", "sesame")
            .with("sealed", "tulip-4711");
        project.run("vault encrypt sealed --vault-id key").success();
        for (name, text) in [
            ("text", "one\ntwo\n"),
            ("settings.ini", "[db]\nport=5432\n"),
            ("hosts.csv", "web1,192.0.2.1\nweb2,192.0.2.2\n"),
            ("stored", "orchid\n"),
            ("vars.yml", "first: 1\nsecond: 2\n"),
            ("sealed", &project.read("sealed")),
        ] {
            project.write_bytes(name, &save(text));
        }
        let ran = project.json("run site.yml --vault-id key").success();
        let expected = json!([
            "one\ntwo",
            "one\ntwo\n",
            ["one", "two"],
            "5432",
            "192.0.2.1",
            "orchid",
            true,
            1
        ]);
        assert_eq!(ran.task("localhost", "read").result["msg"], expected);
        assert_eq!(project.read("copied"), "tulip-4711");
    }
}
