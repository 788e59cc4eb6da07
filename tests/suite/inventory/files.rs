//! Inventories from files and programs, seen through `pvbook inventory`.

use serde_json::{Value, json};

use crate::support::Project;

fn list(project: &Project, arguments: &str) -> Value {
    project
        .run(&format!("inventory --list {arguments}"))
        .success()
        .document()
}

fn host(project: &Project, arguments: &str) -> Value {
    project
        .run(&format!("inventory {arguments}"))
        .success()
        .document()
}

#[test]
fn each_level_of_variables_beats_the_one_below() {
    let project = Project::new()
        .with(
            "inv/hosts",
            "
            [all:vars]
            a=all
            b=all
            [web]
            w1 e=host f=host
            [web:vars]
            b=group
            c=group
        ",
        )
        .with("inv/group_vars/all.yml", "{c: all file, d: all file}")
        .with(
            "inv/group_vars/web/one.yml",
            "{d: group file, e: group file}",
        )
        .with("inv/host_vars/w1", "{f: host file, g: host file}")
        .with("plays/host_vars/w1.json", r#"{"g": "playbook's"}"#);
    assert_eq!(
        host(&project, "-i inv --playbook-dir plays --host w1"),
        json!({"a": "all", "b": "group", "c": "all file", "d": "group file", "e": "host", "f": "host file", "g": "playbook's"})
    );
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    for (name, text) in [
        ("hosts", "[wéb]\nnœud[1:2] x=\"é y\"\n[wéb:vars]\nn=1\n"),
        (
            "hosts.yml",
            "wéb:\n  hosts:\n    nœud[1:2]:\n      x: é y\n  vars:\n    n: 1\n",
        ),
    ] {
        let project = Project::new().with(name, text);
        let clean = list(&project, &format!("-i {name}"));
        assert_eq!(
            clean["_meta"]["hostvars"]["nœud2"],
            json!({"n": 1, "x": "é y"})
        );
        let messy = format!("\u{feff}{}", text.replace('\n', "  \r\n"));
        let utf16: Vec<u8> = messy.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [messy.as_bytes(), &utf16] {
            project.write_bytes(name, bytes);
            assert_eq!(list(&project, &format!("-i {name}")), clean);
        }
    }
}

#[test]
fn a_broken_inventory_is_refused_with_its_line_and_cause() {
    let nested: String = (0..200)
        .map(|n| format!("[g{n}:children]\ng{}\n", n + 1))
        .collect();
    for (name, text, place, cause) in [
        (
            "hosts",
            "[web]\nw1\n[wbe:vars]\nx=1\n",
            "hosts:3",
            "never declared",
        ),
        ("hosts", "[web:child]\n", "hosts:1", "not a kind of section"),
        (
            "hosts",
            "[a:children]\nb\n[b:children]\na\n",
            "hosts:4",
            "contain itself",
        ),
        ("hosts", "w1\nw2 x = 1\n", "hosts:2", "name=value"),
        ("hosts", "w1 x='1\n", "hosts:1", "quote is not closed"),
        (
            "hosts",
            "[web]\nansible_user=me\n",
            "hosts:2",
            "sets a variable",
        ),
        ("hosts", "w[1:999999999]\n", "hosts:1", "limit"),
        ("hosts", &nested, "hosts:", "limit"),
        (
            "hosts.yml",
            "web:\n  host:\n    w1:\n",
            "hosts.yml:2",
            "did you mean `hosts`",
        ),
        (
            "hosts.yml",
            "web:\n  hosts:\n    - w1\n",
            "hosts.yml:3",
            "no dash",
        ),
        (
            "hosts.yml",
            "web:\n  hosts:\n    w1\n    w2\n",
            "hosts.yml:3",
            "colon",
        ),
        ("hosts.yml", "- hosts: all\n", "hosts.yml:1", "playbook"),
        (
            "aws.yml",
            "plugin: amazon.aws.aws_ec2\n",
            "aws.yml:1",
            "not supported",
        ),
        (
            "pve.yml",
            "plugin: pve\nkeyed_group: []\n",
            "pve.yml:2",
            "did you mean `keyed_groups`",
        ),
    ] {
        Project::new()
            .with(name, text)
            .run(&format!("inventory --list -i {name}"))
            .exits(1)
            .says(place)
            .says(cause);
    }
}

#[test]
fn a_hash_that_is_not_read_as_it_looks_gets_a_warning() {
    let project = Project::new().with("hosts", "w1 cut=a#b\n[all:vars]\nkept=40G # checked\n");
    let ran = project
        .run("inventory -i hosts --host w1")
        .success()
        .says("hosts:1")
        .says("hosts:3");
    assert_eq!(ran.document(), json!({"cut": "a", "kept": "40G # checked"}));
}

#[test]
fn a_missing_source_is_an_error_and_a_comma_makes_a_list() {
    let project = Project::new().with("hosts.yml", "");
    project
        .run("inventory --list -i host.yml")
        .exits(1)
        .says("did you mean `hosts.yml`");
    let listed = list(&project, "-i a:2222,b -i c,");
    assert_eq!(listed["ungrouped"]["hosts"], json!(["a", "b", "c"]));
    assert_eq!(listed["_meta"]["hostvars"]["a"]["ansible_port"], 2222);
}

#[test]
fn a_limit_narrows_and_never_widens() {
    let project = Project::new()
        .with("hosts", "[web]\nw[1:4]\n")
        .with("retry", "w4\r\n\r\nw2\r\n")
        .with("empty", "\n");
    for (limit, hosts) in [
        ("@retry", ["w2", "w4"]),
        ("web[0:2]:!w2", ["w1", "w3"]),
        ("~w[34]", ["w3", "w4"]),
    ] {
        assert_eq!(
            list(&project, &format!("-i hosts -l '{limit}'"))["web"]["hosts"],
            json!(hosts),
            "{limit}"
        );
    }
    project
        .run("inventory --list -i hosts -l webb")
        .exits(1)
        .says("did you mean `web`")
        .never_says("warning");
    for empty in ["''", "@empty", ","] {
        project
            .run(&format!("inventory --list -i hosts -l {empty}"))
            .exits(1)
            .says("is empty");
    }
}

#[test]
fn the_graph_shows_children_before_hosts() {
    let project = Project::new().with(
        "hosts",
        "solo\n[prod]\np1 x=1\n[prod:children]\nweb\n[web]\nw1\n",
    );
    let graph = project
        .run("inventory -i hosts --graph prod --vars")
        .success();
    assert_eq!(
        graph.stdout,
        "@prod:\n  |--@web:\n  |  |--w1\n  |--p1\n  |  |--{x = 1}\n"
    );
}

#[test]
fn a_program_without_meta_is_asked_for_each_host() {
    let project = Project::new().with_script(
        "dynamic",
        r#"
        #!/bin/sh
        if [ "$1" = --list ]; then echo '{"web": ["w1", "w2"]}'; else echo "{\"me\": \"$2\"}"; fi
    "#,
    );
    assert_eq!(host(&project, "-i dynamic --host w2"), json!({"me": "w2"}));
}

#[test]
fn a_failing_program_stops_the_command_with_its_words() {
    let project =
        Project::new().with_script("dynamic", "#!/bin/sh\necho no database >&2; exit 3\n");
    project
        .run("inventory --list -i dynamic -i other,")
        .exits(1)
        .says("no database");
}

#[test]
fn a_saved_listing_reads_back_the_same() {
    let project = Project::new().with(
        "hosts.yml",
        "
        prod:
          children:
            web:
              hosts:
                w1: {raw: !unsafe '{{ a }}', lazy: '{{ b }}', mode: 0644}
    ",
    );
    let listed = list(&project, "-i hosts.yml");
    project.write("saved.json", &listed.to_string());
    assert_eq!(list(&project, "-i saved.json"), listed);
}

#[test]
fn passwords_are_masked_unless_asked_for() {
    let project = Project::new().with(
        "hosts",
        "w1 ansible_password=canary-1 pve_token=u@pve!t=canary-2\n",
    );
    for view in ["--list", "--host w1", "--graph --vars"] {
        project
            .run(&format!("inventory -i hosts {view}"))
            .success()
            .never_says("canary");
        project
            .run(&format!("inventory -i hosts {view} --show-secrets"))
            .success()
            .says("canary-2");
    }
    project.write("hosts", "w1 ansible_password=canary-1 oops\n");
    project
        .run("inventory -i hosts --list")
        .exits(1)
        .never_says("canary");
}

#[test]
fn a_vault_is_opened_only_for_the_hosts_that_use_it() {
    let project = Project::new()
        .with("hosts", "[prod]\np1\n[test]\nt1\n")
        .with("group_vars/prod/vault.yml", "key: canary-3\n")
        .with("password", "open sesame\n");
    project
        .run("vault encrypt --vault-password-file password group_vars/prod/vault.yml")
        .success();
    project.run("inventory -i hosts --list -l test").success();
    project
        .run("inventory -i hosts --list")
        .exits(1)
        .says("vault.yml");
    let opened = "inventory -i hosts --host p1 --vault-password-file password";
    project
        .run(opened)
        .success()
        .says("key")
        .never_says("canary");
    project
        .run(&format!("{opened} --show-secrets"))
        .success()
        .says("canary-3");
}
