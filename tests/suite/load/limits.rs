use super::{play, with_tasks};
use crate::support::Project;

#[test]
fn a_huge_file_is_refused() {
    let project = Project::new();
    project.write_bytes("site.yml", &vec![b'#'; (16 << 20) + 1]);
    project.run("validate site.yml").exits(1).says("16 MiB");
}

#[test]
fn deep_nesting_is_refused() {
    let chain: String = (1..200)
        .map(|n| format!("- &a{n} [*a{}]\n", n - 1))
        .collect();
    for deep in [
        "[".repeat(100_000),
        "{a: ".repeat(100_000),
        "- ".repeat(100_000),
        format!("- &a0 x\n{chain}"),
    ] {
        Project::new()
            .with("site.yml", &deep)
            .run("validate site.yml")
            .exits(1)
            .says("100 levels");
    }
}

#[test]
fn an_alias_bomb_is_refused() {
    let levels: String = (1..30)
        .map(|n| format!("- &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9)))
        .collect();
    Project::new()
        .with("site.yml", &format!("- &a0 x\n{levels}"))
        .run("validate site.yml")
        .exits(1)
        .says("expand to too much");
    Project::new()
        .with("site.yml", "- &a [*a]\n")
        .run("validate site.yml")
        .exits(1)
        .says("contains it");
}

#[test]
fn cycles_are_refused() {
    with_tasks("- import_tasks: a.yml")
        .with("a.yml", "- import_tasks: b.yml\n")
        .with("b.yml", "- import_tasks: a.yml\n")
        .run("validate site.yml")
        .exits(1)
        .says("a.yml imports itself");
    with_tasks("- import_role: {name: a}")
        .with("roles/a/meta/main.yml", "dependencies: [b]\n")
        .with("roles/b/meta/main.yml", "dependencies: [a]\n")
        .run("validate site.yml")
        .exits(1)
        .says("`a` depends on itself");
}

#[test]
fn an_include_that_never_ends_fails_its_host() {
    let project =
        with_tasks("- include_tasks: again.yml").with("again.yml", "- include_tasks: again.yml\n");
    project.run("validate site.yml").success();
    project
        .run("run site.yml")
        .exits(2)
        .says("nested too deeply");
}

#[test]
fn long_chains_of_imports_and_blocks_are_refused() {
    for (blocks, reason) in [(0, "128 files"), (40, "160 deep")] {
        let project = with_tasks("- import_tasks: 0.yml");
        for n in 0..200 {
            let (open, close) = ("{block: [".repeat(blocks), "]}".repeat(blocks));
            project.write(
                &format!("{n}.yml"),
                &format!("- {open}{{import_tasks: {}.yml}}{close}\n", n + 1),
            );
        }
        project.run("validate site.yml").exits(1).says(reason);
    }
}

#[test]
fn an_import_bomb_is_refused() {
    let project = Project::new()
        .with("site.yml", &play("- import_tasks: 0.yml"))
        .with("9.yml", &"- meta: noop\n".repeat(100));
    for n in 0..9 {
        project.write(
            &format!("{n}.yml"),
            &format!("- import_tasks: {}.yml\n", n + 1).repeat(10),
        );
    }
    project
        .run("validate site.yml")
        .exits(1)
        .says("more than 100000 tasks");
    project.write("9.yml", "");
    project
        .run("validate site.yml")
        .exits(1)
        .says("more than 10000 imports");
}
