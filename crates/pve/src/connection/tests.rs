use serde_json::{Value, json};

use super::*;

fn read(variables: Value, environment: Value) -> Result<Connection, Invalid> {
    Connection::from_sources(&|name| variables.get(name).cloned(), &|name| {
        crate::text(&environment[name])
    })
}

#[test]
fn urls_are_read_as_people_write_them() {
    for (written, meant) in [
        ("pve1", "https://pve1:8006"),
        ("pve1:443", "https://pve1"),
        ("2001:db8::1", "https://[2001:db8::1]:8006"),
        ("[2001:db8::1]", "https://[2001:db8::1]:8006"),
        (" HTTPS://pve1:8006/api2/json/ ", "https://pve1:8006"),
        ("https://pve1:8006/#v1:0:18:4:::::::", "https://pve1:8006"),
        (
            "https://proxy.example.com/pve/",
            "https://proxy.example.com/pve",
        ),
    ] {
        assert_eq!(written.parse::<Endpoint>().unwrap().to_string(), meant);
    }
    assert!(
        "http://pve1:8006"
            .parse::<Endpoint>()
            .unwrap_err()
            .0
            .contains("https only")
    );
    assert!(
        !"https://root:canary@pve1"
            .parse::<Endpoint>()
            .unwrap_err()
            .0
            .contains("canary")
    );
}

#[test]
fn the_environment_fills_in_what_the_inventory_leaves_out() {
    let connection = read(
        json!({"pve_url": ["a", "b"], "pve_token": ""}),
        json!({"PVE_TOKEN": "u@pve!t=s"}),
    )
    .unwrap();
    assert_eq!(
        (connection.urls.len(), connection.credentials.identity()),
        (2, "u@pve!t")
    );
    assert_eq!(connection.trust, Trust::default());
}

#[test]
fn one_clusters_token_is_not_sent_to_another() {
    let environment = json!({"PVE_URL": "a, b", "PVE_TOKEN": "u@pve!t=s"});
    assert!(read(json!({"pve_url": "b"}), environment.clone()).is_ok());
    assert!(
        read(json!({"pve_url": "c"}), environment)
            .unwrap_err()
            .0
            .contains("PVE_URL names other servers")
    );
}

#[test]
fn the_environment_cannot_override_the_inventorys_login_or_trust() {
    let variables = json!({"pve_url": "a", "pve_user": "me@pve", "pve_password": 1234, "pve_ca_file": "ca.pem"});
    let connection = read(
        variables,
        json!({"PVE_TOKEN": "u@pve!t=s", "PVE_VALIDATE_CERTS": "no"}),
    )
    .unwrap();
    assert_eq!(connection.credentials.identity(), "me@pve");
    assert!(connection.trust.validate_certs);
}

#[test]
fn a_malformed_token_is_not_echoed() {
    let error = read(json!({"pve_url": "a", "pve_token": "canary"}), json!({}))
        .unwrap_err()
        .0;
    assert!(
        error.contains("USER@REALM!NAME=SECRET") && !error.contains("canary"),
        "{error}"
    );
}

#[test]
fn fingerprints_are_read_in_every_common_form() {
    let pairs = ["AB"; 32].join(":");
    let written = format!("{pairs}, {} sha256 Fingerprint={pairs}", "ab".repeat(32));
    let connection = Connection::pinned(&["a"], "u@pve!t=s", &written).unwrap();
    assert_eq!(
        connection
            .trust
            .fingerprints
            .iter()
            .map(ToString::to_string)
            .collect::<Vec<_>>(),
        [pairs.as_str(); 3]
    );
}
