//! Planted secrets reach no output at any verbosity, no file that a run writes, and no process's arguments.

use crate::fleet::lab::Lab;

const TASKS: &str = r##"
    - vm_clone: {template: debian-12, cipassword: "{{ guest_password }}", description: "pw {{ vaulted }}"}
    - snippet_upload:
        storage: local
        filename: s.yml
        content: "#cloud-config\npassword: {{ vaulted }}\n"
    - snippet_upload: {storage: local, filename: whole.yml, src: whole.yml}
    - {vm_config: {ciuser: "CANARY{{ 'nolog' }}"}, no_log: true}
    - {vm_config: {keyboard: "CANARY{{ 'refused' }}"}, no_log: true, ignore_errors: true}
    - {vm_config: {startdate: "{{ vaulted }}", cipassword: "CANARY{{ 'second' }}"}, ignore_errors: true}
    - {vm_config: {cipassword: ["{{ vaulted }}"]}, ignore_errors: true}
    - cloudinit_regen:
    - debug: {msg: "{{ pve_password | default('') }} {{ vaulted }}"}
    - {fail: {msg: "{{ vaulted }}"}, ignore_errors: true}
"##;

#[test]
fn no_secret_is_printed_logged_stored_or_passed_as_an_argument() {
    let users = "users: {root@pam: {password: CANARYlogin, tokens: {sim: {secret: CANARYtoken, privsep: false}}}}";
    for login in ["", "pve_user: root@pam\npve_password: CANARYlogin\n"] {
        let lab = Lab::new(users);
        let project = &lab.project;
        project.write("pass", "CANARYvaultpass");
        project.write("inventory/group_vars/fleet.yml", "vaulted: CANARYvault");
        project.write("whole.yml", "#cloud-config\npassword: CANARYfile\n");
        project
            .run(
                "vault encrypt --vault-password-file pass inventory/group_vars/fleet.yml whole.yml",
            )
            .success();
        project.write(
            "inventory/group_vars/all.yml",
            &format!("{login}guest_password: CANARYguest"),
        );
        // Stands in for ssh, and notes the arguments of everything that runs meanwhile.
        let ssh = format!(
            "#!/bin/sh\ncat /proc/$$/cmdline /proc/$PPID/cmdline >> {:?}\nfor last; do :; done\nexec sh -c \"$last\"\n",
            project.path("arguments")
        );
        project.write("ssh", &ssh);
        project.program("chmod", "+x ssh").run().success();
        lab.reach_nodes(&format!(
            "ansible_ssh_executable: {:?}",
            project.path("ssh")
        ));
        lab.play(TASKS).inject("597,method=PUT,path=/cloudinit");
        let flags =
            "-vvvvvv --diff --vault-password-file pass --junit junit.xml --timeline timeline.html";
        let mut everything = String::new();
        for (verb, output) in [
            ("plan", ""),
            ("plan", "--output json"),
            ("run", ""),
            ("run", "--output json"),
        ] {
            everything += &lab
                .command(verb, &format!("{flags} {output}"))
                .run()
                .success()
                .to_string();
            everything += &(project.read("junit.xml") + &project.read("timeline.html"));
        }
        everything += &project.read("arguments");
        assert!(
            everything.contains("/nodes/pve1/qemu/101/config"),
            "requests are logged at this verbosity"
        );
        let leaks: Vec<_> = everything
            .lines()
            .filter(|line| line.contains("CANARY") || line.contains("PVE:root@pam:"))
            .collect();
        assert!(leaks.is_empty(), "{leaks:#?}");
        let written =
            std::fs::read_to_string(lab.sim.file_path("pve1", "local:snippets/s.yml").unwrap())
                .unwrap();
        assert!(
            written.contains("CANARYvault"),
            "the secrets were really used"
        );
        assert!(!lab.value(101, "description").contains("CANARYguest"));
    }
}

#[test]
fn control_characters_from_the_cluster_do_not_reach_the_terminal_and_its_text_is_not_templated() {
    let lab = Lab::new(
        "guests: [{vmid: 101, name: web1, config: {description: \"a\\e[2J\\x9bb {{ 6 * 7 }}\"}}]",
    );
    lab.inject("500=bad \u{9b}31m,method=PUT");
    lab.play("- {vm_info: , register: vm}\n- debug: {msg: '{{ vm.config.description }}'}\n- vm_config: {description: new}");
    for flags in ["-v --diff", "--output json"] {
        let ran = lab.command("run", flags).run().says("b {{ 6 * 7 }}");
        assert!(
            !ran.to_string().contains(['\u{1b}', '\u{9b}']),
            "{ran:?}",
            ran = ran.to_string()
        );
        lab.sim
            .edit_config(101, "description", Some("a\u{1b}[2Jb {{ 6 * 7 }}"))
            .unwrap();
    }
}

#[test]
fn a_diff_does_not_show_the_former_value_of_a_secret() {
    let lab = Lab::new("");
    lab.play(
        "- snippet_upload: {storage: local, filename: s, content: \"a: 1\\nkey: {{ ansible_password }}\\n\"}",
    );
    lab.run_with("-e ansible_password=CANARYold -e ansible_connection=local")
        .success();
    lab.plan("-e ansible_password=CANARYnew -e ansible_connection=local")
        .success()
        .says("+key: ")
        .never_says("CANARY");
}
