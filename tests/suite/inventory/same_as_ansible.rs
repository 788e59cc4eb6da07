//! The same inventories under `ansible-inventory` and under pvbook.

use serde_json::Value;

use crate::support::Project;

const INI: &str = r#"
    ; before any section
    solo:2222 note="two words"   # a comment
    both
    2001:db8::1
    [2001:db8::2]:22
    [prod:children]   # declared below
    web
    db
    [web]
    w[01:05:2].example.com rank=1
    w-[a:c] rank=2
    both:23
    [db:vars]
    side=db
    number=5 # a comment
    words=five # not a comment
    quoted="5"
    listed=['a', "b", (1, 2.5), {'k': None}]
    pair=1,2
    address=192.0.2.1
    escaped='a\tb\x41\101\q' "c"
    lazy={{ other }}
    ansible_group_priority=5
    [db]
    both
    types a=0644 b=0x1f c=1_000 d=1e3 e=-.5 f=True g=true h=None i= j="'7'" k=[1,2] l=a=b m=1.10 n=00 o="a \"b\" \c" p=1. q=+3 r=a#b
    [web:vars]
    side=web
    [prod:vars]
    side=prod
    top=prod
    [empty]
    [all:vars]
    top=all
    everywhere=yes
"#;

const YAML: &str = "
    all:
      hosts:
        direct:
        both: {rank: 9}
      vars: {mode: 0644, on_call: yes}
      children:
        zone:
          children:
            rack:
              hosts:
                r[8:11]:2200: &shared {role: {name: k3s, ports: [1, 2]}, raw: !unsafe '{{ x }}'}
              vars: {depth: rack}
          vars: {depth: zone}
    edge:
      hosts: lone
      children: {rack: , web: }
    '1984':
      hosts:
        merged: {<<: *shared, extra: ''}
";

const PROGRAM: &str = r#"
    #!/bin/sh
    echo '{"dyn": {"hosts": ["d1", "both"], "vars": {"from": "group", "n": 1e3}, "children": ["bare"]}, "bare": ["d2"],
           "_meta": {"hostvars": {"d1": {"from": "host", "u": {"__ansible_unsafe": "{{ y }}"}}, "nobody": {"x": 1}}}}'
"#;

const CONSTRUCTED: &str = "
    plugin: constructed
    compose:
      double: rank * 2
    groups:
      high-rank: double > 2
    keyed_groups:
      - {key: side, prefix: side, parent_group: sides}
      - {key: \"group_names[1:2]\", separator: '-'}
      - {key: extra, prefix: extra, default_value: none}
      - {key: \"{'a': 'x', 'b': ''} if inventory_hostname == 'solo' else {}\", prefix: tag, trailing_separator: false}
";

fn project() -> Project {
    Project::new()
        .with("inv/1-hosts.ini", INI)
        .with("inv/2-more/hosts.yaml", YAML)
        .with_script("inv/3-program", PROGRAM)
        .with("inv/4-constructed.yml", CONSTRUCTED)
        .with("inv/README.md", "not an inventory")
        .with("inv/group_vars/all", "{file: inventory all, top: file}")
        .with("inv/group_vars/web/a.yml", "{file: web a, order: a}")
        .with("inv/group_vars/web/b/c.json", r#"{"order": "c"}"#)
        .with("inv/group_vars/web/z.txt", "order: never")
        .with("inv/group_vars/web.yml", "shadowed: true")
        .with("inv/group_vars/ungrouped.yml", "alone: true")
        .with("inv/host_vars/w01.example.com.yml", "rank: file")
        .with("second/hosts", "[web]\nlate\n")
        .with("second/group_vars/prod.yml", "order: second")
        .with("plays/group_vars/all.yml", "file: playbook all")
        .with("plays/host_vars/both.yaml", "rank: playbook")
}

const SOURCES: &str = "-i inv -i second/hosts -i extra1,extra2:24 --playbook-dir plays";

fn ansibles_list(project: &Project, arguments: &str) -> Value {
    let mut listing = project
        .program("ansible-inventory", &format!("--list {arguments}"))
        .run()
        .success()
        .document();
    listing["_meta"].as_object_mut().unwrap().remove("profile");
    listing
}

#[track_caller]
fn assert_same(ours: &Value, theirs: &Value, path: &str) {
    match (ours, theirs) {
        (Value::Object(a), Value::Object(b)) => {
            for key in a.keys().chain(b.keys()) {
                assert_eq!(
                    a.contains_key(key),
                    b.contains_key(key),
                    "{path}/{key}: {ours} against {theirs}"
                );
                assert_same(&a[key], &b[key], &format!("{path}/{key}"));
            }
        }
        _ => assert_eq!(ours, theirs, "{path}"),
    }
}

#[test]
#[ignore = "needs Ansible"]
fn every_kind_of_source_gives_ansibles_listing_which_ansible_reads_back() {
    let project = project();
    let ours = project
        .run(&format!("inventory --list {SOURCES}"))
        .success()
        .document();
    assert!(ours["_meta"]["hostvars"].as_object().unwrap().len() > 20);
    assert_same(&ours, &ansibles_list(&project, SOURCES), "");

    let project = project
        .with("ours.json", &ours.to_string())
        .with_script("ours", "#!/bin/sh\ncat ours.json\n");
    assert_same(&ours, &ansibles_list(&project, "-i ours"), "");
}

#[test]
#[ignore = "needs Ansible"]
fn the_graph_is_ansibles() {
    let (project, arguments) = (project(), format!("--graph {SOURCES}"));
    let theirs = project
        .program("ansible-inventory", &arguments)
        .run()
        .success();
    assert_eq!(
        project
            .run(&format!("inventory {arguments}"))
            .success()
            .stdout,
        theirs.stdout
    );
}

#[test]
#[ignore = "needs Ansible"]
fn patterns_select_ansibles_hosts_in_ansibles_order() {
    #[rustfmt::skip]
    let patterns = [
        "all", "*", "prod", "ungrouped", "edge", "web:db", "db, web", "db web", "web:&db", "&db:web", "prod:!web", "!web",
        "!both,db", "w*", "*.example.com", "w-?", "w-[ab]", "w-[!a]*", "r[1]*", "~w\\d+", "~(db|rack)$", "~xample",
        "web[0]", "web[-1]", "web[1:3]", "web[2:]", "web[1:99]", "web[0],db[1]", "web[0:1]:db", "prod:!web[0]", "empty",
        "nothing", "nothing:solo", "2001:db8::1", "2001:db8::1,solo", "localhost", "all:localhost", "all:!localhost",
        "1984", "sides", "zone:edge:&rack:!r9",
    ];
    let project =
        project().with("patterns.json", &serde_json::json!({ "patterns": &patterns[..] }).to_string()).with(
            "site.yml",
            "
        - hosts: localhost
          gather_facts: false
          vars_files: [patterns.json]
          tasks:
            - name: select
              debug:
                msg: \"{% for p in patterns %}{{ query('inventory_hostnames', p) | join(' ') }};{% endfor %}\"
        ",
        );
    let sources = "-i inv -i second/hosts";
    let ran = project
        .ansible_playbook(&format!("site.yml {sources}"))
        .success();
    let theirs = ran.task("localhost", "select").result["msg"]
        .as_str()
        .unwrap()
        .to_owned();
    assert_eq!(theirs.matches(';').count(), patterns.len());
    for (pattern, hosts) in patterns.iter().zip(theirs.split(';')) {
        let ours = project
            .pvbook(&format!("inventory {sources} --match"))
            .arg(pattern)
            .run()
            .success();
        assert_eq!(
            ours.stdout.lines().collect::<Vec<_>>().join(" "),
            hosts,
            "{pattern}"
        );
    }
}
