//! Usage errors, help, completions and man pages.

use crate::support::Project;

#[test]
fn bad_usage_exits_with_1_and_help_with_0() {
    let project = Project::new();
    project.run("").exits(1).says("Usage:");
    project
        .run("completions --no-such-flag")
        .exits(1)
        .says("--no-such-flag");
    project.run("--help").success().says("completions");
    project
        .run("--version")
        .success()
        .says(env!("CARGO_PKG_VERSION"));
}

#[test]
fn flags_that_could_not_take_effect_are_refused() {
    let project = super::project(&["debug:"]);
    for flags in [
        "--list-tasks --output json",
        "--syntax-check --junit r.xml",
        "-f 0",
        "--step",
        "--exit-code",
    ] {
        project
            .run(&format!("run site.yml -i hosts {flags}"))
            .exits(1)
            .never_says("RECAP");
    }
}

#[test]
fn every_shell_has_completions() {
    for shell in ["bash", "zsh", "fish"] {
        Project::new()
            .run(&format!("completions {shell}"))
            .success()
            .says("skip-tags")
            .says("validate");
    }
    let project = Project::new();
    project.write("script", &project.run("completions bash").stdout);
    let tab = "'. ./script; COMP_WORDS=(pvbook doc vm_cl); COMP_CWORD=2; _pvbook pvbook vm_cl doc; echo $COMPREPLY'";
    assert_eq!(
        project.program("bash", &format!("-c {tab}")).run().stdout,
        "vm_clone\n"
    );
}

#[test]
fn each_command_has_a_man_page() {
    let project = Project::new();
    project.run("completions --man man1").success();
    assert!(project.read("man1/pvbook.1").contains(".TH pvbook 1"));
    assert!(project.read("man1/pvbook.1").contains("PVE_TOKEN"));
    assert!(project.read("man1/pvbook-plan.1").contains(r"exit\-code"));
}

#[test]
fn the_manual_names_every_flag_of_the_commands_that_run() {
    let manual =
        std::fs::read_to_string(crate::support::repository("docs/reference/cli.md")).unwrap();
    for command in [
        "run",
        "plan",
        "exec",
        "validate",
        "graph",
        "init",
        "sim serve",
        "completions",
    ] {
        let help = Project::new()
            .run(&format!("{command} -h"))
            .success()
            .stdout;
        let words = help.split(|c: char| !c.is_ascii_lowercase() && c != '-');
        for flag in words.filter(|word| word.starts_with("--") && *word != "--help") {
            assert!(
                manual.contains(flag),
                "docs/reference/cli.md lacks {flag} of `pvbook {command}`"
            );
        }
    }
}
