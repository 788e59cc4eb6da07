//! A plan holds only for the playbooks, variables and inventory that it was made from.

use super::{apply, refused, save};
use crate::fleet::lab::{Lab, with_web1};

const FILES: [(&str, &str); 5] = [
    (
        "inventory/group_vars/all.yml",
        "cores: 4\ndb_password: first\n",
    ),
    (
        "roles/size/tasks/main.yml",
        "- vm_config: {cores: '{{ cores }}'}\n",
    ),
    (
        "roles/size/templates/motd.j2",
        "Only a host that is up reads this.\n",
    ),
    ("files/note.txt", "A note about the VM\n"),
    ("ansible.cfg", "[defaults]\nforks = 3\n"),
];

fn project() -> Lab {
    let lab = Lab::new(&with_web1("", ""));
    for (path, text) in FILES {
        lab.project.write(path, text);
    }
    lab.play(
        "- import_role: {name: size}\n\
         - vm_config: {description: \"{{ lookup('file', 'note.txt') }}\"}",
    );
    save(&lab, "");
    lab
}

#[test]
fn a_changed_new_or_missing_file_is_named() {
    let lab = project();
    for path in FILES
        .map(|(path, _)| path)
        .into_iter()
        .chain(["site.yml", "inventory/fleet.yml"])
    {
        let text = lab.project.read(path);
        lab.project.write(path, &format!("{text}# more\n"));
        refused(&lab).says(&format!("{path} has changed"));
        std::fs::remove_file(lab.project.path(path)).unwrap();
        refused(&lab).says(&format!("{path} is missing"));
        lab.project.write(path, &text);
    }
    for path in [
        "inventory/host_vars/web1.yml",
        "group_vars/all.yml",
        "inventory/more.yml",
    ] {
        lab.project.write(path, "{}");
        refused(&lab).says(&format!("{path} is new"));
        std::fs::remove_file(lab.project.path(path)).unwrap();
    }
    apply(&lab, "").success();
    assert_eq!(lab.value(101, "cores"), "4");
}

#[test]
fn a_changed_secret_is_noticed() {
    let lab = project();
    let (path, text) = FILES[0];
    lab.project.write(path, &text.replace("first", "second"));
    refused(&lab).says(&format!("{path} has changed"));
}

#[test]
fn a_plan_applies_in_another_checkout_with_other_line_ends_and_unrelated_files() {
    let lab = project();
    lab.project.write("README.md", "Not an input.");
    let playbook = lab.project.read("site.yml").replace('\n', "\r\n");
    lab.project.write("site.yml", &playbook);
    lab.project.program("cp", "-r . ../other").run().success();
    let in_copy = format!(
        "-C ../other {} apply plan.json",
        env!("CARGO_BIN_EXE_pvbook")
    );
    std::fs::remove_file(lab.project.path("site.yml")).unwrap();
    lab.project.program("env", &in_copy).run().success();
    assert_eq!(lab.value(101, "cores"), "4");
}
