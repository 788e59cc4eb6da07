use super::{messages, structure, with_tasks};

#[test]
#[ignore = "needs Ansible"]
fn ansible_gives_the_messages_that_we_expect() {
    for case in [
        structure::arguments(),
        structure::roles(),
        structure::imports(),
        structure::tags(),
    ] {
        let ran = case
            .project
            .ansible_playbook(&format!("site.yml {}", case.flags))
            .success();
        assert_eq!(messages(&ran), case.messages);
    }
}

#[test]
#[ignore = "needs Ansible"]
fn scalars_get_the_types_that_ansible_gives_them() {
    let written = "yes No ON off y n tRUE ~ null Null nULL 0644 0o17 089 0x1F 0X1F 0b101 1_000 21:00 08:00 1:60 1:2:3 \
        52:54:00:12:34:56 52:54:00:12:34:5a 1e3 1.0e3 1.0e+3 1.5E-2 1.10 1.2.3 190:20:30.15 +12 -0 'yes' \"1\"";
    let mut scalars: Vec<String> = written.split_whitespace().map(str::to_owned).collect();
    scalars.extend(
        [
            "!!str 1",
            "!!float 1",
            "!!int '7'",
            "!unsafe 12",
            "!unsafe '12'",
            "!unsafe yes",
            "",
        ]
        .map(str::to_owned),
    );
    let mut random = fastrand::Rng::with_seed(1);
    while scalars.len() < 3000 {
        let text: String = (0..random.usize(1..7))
            .filter_map(|_| random.choice(*b"0001158_.:+-exb").map(char::from))
            .collect();
        // These are not scalars, or are numbers without a digit, on which PyYAML raises.
        let bare = text.replace(['_', '+', '-'], "");
        if !text.ends_with(':') && !["", "0x", "0b"].contains(&bare.as_str()) {
            scalars.push(text);
        }
    }
    let list: String = scalars
        .iter()
        .map(|scalar| format!("  - {scalar}\n"))
        .collect();
    let project = with_tasks("- {name: show, debug: {msg: '{{ values }}'}}")
        .with("vars.yml", &format!("values:\n{list}"));
    let shown = |ran: crate::support::Ran| {
        ran.success().task("localhost", "show").result["msg"]
            .as_array()
            .unwrap()
            .clone()
    };
    let ours = shown(project.json("run site.yml -e @vars.yml"));
    let theirs = shown(project.ansible_playbook("site.yml -e @vars.yml"));
    assert_eq!((ours.len(), theirs.len()), (scalars.len(), scalars.len()));
    let differing: Vec<_> = scalars
        .iter()
        .zip(ours.iter().zip(&theirs))
        .filter(|(_, (ours, theirs))| ours != theirs)
        .collect();
    assert!(
        differing.is_empty(),
        "(written, (ours, Ansible's)): {differing:?}"
    );
}
