//! The schema check can fail, and the simulator's parameters are the schema's.

use std::collections::BTreeSet;

use pvbook_sim::{Options, Request, Simulator};

use super::assert_requests_fit_schema;
use super::schema::{RELEASES, Schema};

fn request(line: &str) -> Request {
    let mut words = line.split(' ');
    let (method, path) = (
        words.next().unwrap().to_owned(),
        words.next().unwrap().replace("VM", "/nodes/pve1/qemu/100"),
    );
    let params = words
        .map(|word| word.split_once('=').unwrap())
        .map(|(key, value)| (key.into(), value.into()))
        .collect();
    Request {
        method,
        path,
        params,
        ran: true,
        status: Some(200),
        ..Request::default()
    }
}

#[test]
#[ignore = "needs ../shared"]
fn the_check_names_each_kind_of_misfit() {
    for (version, line, expected) in [
        (
            "9.2",
            "PUT VM/config cores=2 net0=virtio=BC:24:11:00:00:01,firewall=on scsi0=ceph:4",
            None,
        ),
        (
            "9.2",
            "DELETE /nodes/pve1/storage/local/content/local:snippets/a.yml",
            None,
        ),
        ("8.0", "PUT VM/config ciupgrade=0", None),
        (
            "7.4",
            "PUT VM/config ciupgrade=0",
            Some("`ciupgrade` is not a parameter"),
        ),
        ("7.4", "PUT /pools poolid=a", Some("no such endpoint")),
        ("9.2", "POST VM/clone name=a", Some("`newid` is missing")),
        (
            "9.2",
            "PUT VM/config onboot=true",
            Some("has the wrong type"),
        ),
        ("9.2", "PUT VM/config cores=0", Some("is too small")),
        (
            "9.2",
            "PUT VM/config net0=virtio,tag=5000",
            Some("`tag`: '5000' is too large"),
        ),
        (
            "9.2",
            "PUT VM/config bios=uefi",
            Some("is not in the enumeration"),
        ),
        (
            "9.2",
            "PUT VM/config force=1",
            Some("`force` needs `delete`"),
        ),
        (
            "9.2",
            "PUT VM/resize disk=scsi0 size=4GB",
            Some("does not match the pattern"),
        ),
    ] {
        let problems = Schema::of(version.parse().unwrap())
            .unwrap()
            .problems(&request(line));
        match expected {
            None => assert_eq!(problems, [""; 0], "{line}"),
            Some(text) => assert!(
                problems.len() == 1 && problems[0].contains(text),
                "{line}: {problems:?}"
            ),
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
#[should_panic(expected = "`colour` is not a parameter")]
fn a_misfit_that_the_simulator_accepted_fails_the_test() {
    assert_requests_fit_schema(
        "9.2".parse().unwrap(),
        &[request("PUT VM/config colour=red")],
    );
}

/// Sends each endpoint the parameters that it has in any release, and one that it has in none. That one
/// keeps the handler from running, and the refusal tells which of the others the simulator knows.
#[test]
#[ignore = "needs ../shared"]
fn the_simulator_knows_the_parameters_of_each_release_and_no_others() {
    let schemas = RELEASES.map(|release| Schema::of(release.parse().unwrap()).unwrap());
    let all: Vec<_> = schemas
        .iter()
        .flat_map(|schema| schema.endpoints())
        .collect();
    let (mut differences, mut modelled) = (BTreeSet::new(), 0);
    for (release, schema) in RELEASES.iter().zip(schemas) {
        let options = Options {
            version: release.parse().ok(),
            time_scale: 0.0,
            ..Options::default()
        };
        let sim = Simulator::start(options).unwrap();
        for (method, template, params) in schema.endpoints() {
            let path = template
                .replace("{node}", "pve1")
                .replace("{vmid}", "9000")
                .replace(['{', '}'], "");
            if sim
                .api(method, &path, &[("unheard-of", "1")])
                .unwrap_err()
                .to_string()
                .contains("not implemented")
            {
                continue;
            }
            modelled += 1;
            let same = all
                .iter()
                .filter(|(m, t, _)| (*m, t) == (method, &template));
            let names: BTreeSet<&String> = same.flat_map(|(.., params)| params.keys()).collect();
            let names: Vec<_> = names
                .into_iter()
                .filter(|name| !template.contains(&format!("{{{name}}}")))
                .collect();
            let keys: Vec<_> = names.iter().map(|name| name.replace("[n]", "0")).collect();
            let sent: Vec<_> = keys
                .iter()
                .map(String::as_str)
                .chain(["unheard-of"])
                .map(|key| (key, "pve1"))
                .collect();
            let refusal = sim.api(method, &path, &sent).unwrap_err().to_string();
            for (name, key) in names.iter().zip(&keys) {
                let known = !refusal.contains(&format!(" {key}: property is not defined"));
                if known != params.contains_key(*name) {
                    differences.insert(format!(
                        "{release} {method} {template} {name}: known is {known}"
                    ));
                }
            }
        }
    }
    assert!(modelled > 4 * 60, "only {modelled} endpoints answered");
    assert!(differences.is_empty(), "{differences:#?}");
}
