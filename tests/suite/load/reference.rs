use std::collections::BTreeMap;
use std::path::Path;

use super::play;
use crate::support::{Invocation, Project, repository};

fn files(dir: &Path) -> BTreeMap<String, String> {
    let entries = std::fs::read_dir(dir)
        .into_iter()
        .flatten()
        .map(Result::unwrap);
    entries
        .map(|entry| {
            (
                entry.file_name().into_string().unwrap(),
                std::fs::read_to_string(entry.path()).unwrap(),
            )
        })
        .collect()
}

fn generated(project: &Project) -> BTreeMap<String, String> {
    project.run("doc --write pages").success();
    files(&project.path("pages"))
}

#[test]
fn the_module_pages_are_fresh() {
    let (fresh, kept) = (
        generated(&Project::new()),
        files(&repository("docs/modules")),
    );
    let stale: Vec<_> = fresh
        .keys()
        .chain(kept.keys())
        .filter(|name| fresh.get(*name) != kept.get(*name))
        .collect();
    assert!(
        stale.is_empty(),
        "run `cargo run -- doc --write docs/modules` to renew {stale:?}"
    );
}

#[test]
fn every_module_has_an_example_that_validates() {
    let project = Project::new()
        .with("setup.yml", "")
        .with("roles/common/tasks/main.yml", "");
    let mut playbooks = Vec::new();
    for (name, page) in generated(&project) {
        let Some(module) = name
            .strip_suffix(".md")
            .filter(|module| *module != "README")
        else {
            continue;
        };
        let example = page
            .rsplit_once("```yaml\n")
            .and_then(|(_, rest)| rest.split_once("```"));
        let (example, _) = example.unwrap_or_else(|| panic!("{module} has no example"));
        assert!(
            example.contains(&format!("{module}:")),
            "the example of {module} does not use it"
        );
        // A handler with a templated name stands for any that an example notifies.
        let handlers = "  handlers: [{name: '{{ any }}', meta: noop}]\n";
        playbooks.push(format!("example-{module}.yml"));
        project.write(
            &format!("example-{module}.yml"),
            &(play(example) + handlers),
        );
    }
    project
        .run(&format!("validate {}", playbooks.join(" ")))
        .success();
}

#[test]
fn writing_pages_removes_old_ones_and_spares_the_users() {
    let project = Project::new().with("pages/notes.md", "mine\n");
    let page = generated(&project).remove("debug.md").unwrap();
    project.write("pages/gone.md", &page);
    let pages = generated(&project);
    assert!(pages.contains_key("notes.md") && !pages.contains_key("gone.md"));
    project.write("pages/README.md", "mine\n");
    project.run("doc --write pages").exits(1).says("README.md");
    assert_eq!(project.read("pages/README.md"), "mine\n");
}

#[test]
fn doc_lists_and_describes_modules() {
    let project = Project::new();
    project
        .run("doc")
        .success()
        .says("vm_clone")
        .says("include_tasks")
        .says("set_fact");
    project
        .run("doc ansible.builtin.command")
        .success()
        .says("creates")
        .says("EXAMPLE");
    project
        .run("doc vm_clnoe")
        .exits(1)
        .says("did you mean `vm_clone`?");
}

#[test]
fn the_schema_knows_keywords_and_arguments() {
    let ran = Project::new().run("doc --schema").success();
    let definitions = &ran.document()["definitions"];
    assert!(definitions["play"]["properties"]["serial"].is_object());
    assert!(definitions["module.vm_clone"]["properties"]["template"].is_object());
    assert_eq!(definitions["module.command"]["additionalProperties"], false);
    for reference in ran.stdout.split("\"#/definitions/").skip(1) {
        let name = reference.split('"').next().unwrap();
        assert!(definitions[name].is_object(), "{name} is not defined");
    }
}

#[test]
#[ignore = "needs python3-jsonschema and python3-yaml"]
fn the_schema_takes_the_shipped_playbooks_and_refuses_a_misspelt_argument() {
    let project = Project::new()
        .with("typo.yml", &play("- vm_clone: {tempalte: debian-12}"))
        .with(
            "check.py",
            "
        import json, sys, jsonschema, yaml
        schema = json.load(open('schema.json'))
        jsonschema.Draft7Validator.check_schema(schema)
        for path in sys.argv[1:]:
            if not jsonschema.Draft7Validator(schema).is_valid(yaml.safe_load(open(path))):
                print(path)
        ",
        );
    project.write("schema.json", &project.run("doc --schema").stdout);
    project.run("init .").success();
    let shipped = std::fs::read_dir(repository("playbooks"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let check = project.program("/usr/bin/python3", "check.py playbooks/fleet.yml typo.yml");
    let check = shipped
        .filter(|path| path.is_file())
        .fold(check, Invocation::arg);
    assert_eq!(check.run().success().stdout, "typo.yml\n");
}
