//! How a task of the collection reaches its cluster.

use crate::support::{Project, Sim};

const CLONE: &str = "proxmox_kvm: {node: pve1, clone: debian-12, newid: 150, name: one}";

fn port(sim: &Sim) -> &str {
    sim.url().rsplit(':').next().unwrap()
}

/// The user, the token's name and its secret.
fn token(sim: &Sim) -> (&str, &str, &str) {
    let (user, rest) = sim.token().split_once('!').unwrap();
    let (id, secret) = rest.split_once('=').unwrap();
    (user, id, secret)
}

fn play(keywords: &str, task: &str) -> String {
    format!("- {{hosts: localhost, gather_facts: false, tasks: [{{{task}}}], {keywords}}}")
}

#[test]
fn the_group_of_defaults_names_the_cluster_under_every_name_of_the_module() {
    let (own, other) = (Sim::start(), Sim::start());
    let (user, id, secret) = token(&own);
    let login = format!(
        "{{api_host: 127.0.0.1, api_port: {}, api_user: {user}, api_token_id: {id}, api_token_secret: {secret}, \
         validate_certs: false}}",
        port(&own)
    );
    let project = Project::new().against(&other);
    for (index, prefix) in ["", "community.general.", "community.proxmox."]
        .into_iter()
        .enumerate()
    {
        let defaults = format!("module_defaults: {{group/{prefix}proxmox: {login}}}");
        project.write("site.yml", &play(&defaults, &format!("{prefix}{CLONE}")));
        assert_eq!(
            project
                .json("run site.yml -vvv")
                .success()
                .never_says(secret)
                .changed(),
            u32::from(index == 0)
        );
    }
    assert_eq!(own.state().named("one").len(), 1);
    assert!(other.requests().is_empty());
}

#[test]
fn variables_come_from_the_environment_keyword_before_the_process() {
    let sim = Sim::start();
    let password = sim.password("root@pam").unwrap();
    let keywords = format!(
        "environment: {{PROXMOX_HOST: '127.0.0.1:{}', PROXMOX_USER: root@pam}}",
        port(&sim)
    );
    let project = Project::new()
        .with("site.yml", &play(&keywords, CLONE))
        .with_env("PROXMOX_USER", "nobody@pve")
        .with_env("PROXMOX_PASSWORD", &password);
    let lax = project
        .pvbook("run site.yml -vvv")
        .env("PROXMOX_VALIDATE_CERTS", "no");
    lax.run().success().never_says(&password);
    assert_eq!(sim.state().named("one").len(), 1);

    let strict = project
        .pvbook("run site.yml")
        .env("PROXMOX_VALIDATE_CERTS", "yes")
        .run()
        .says("certificate");
    assert_ne!(strict.code, Some(0));
}

#[test]
fn a_tasks_host_and_pvbooks_own_login_are_never_mixed() {
    let sim = Sim::start();
    let project = Project::new().against(&sim);
    let host = format!(
        "api_host=127.0.0.1 api_port={} api_user=root@pam",
        port(&sim)
    );
    project
        .run(&format!("exec proxmox_vm_info {host}"))
        .exits(2)
        .says("no login for 127.0.0.1");
    project
        .run("exec proxmox_vm_info api_user=root@pam api_password=elsewhere")
        .exits(2)
        .says("`api_host`");
    assert!(sim.requests().is_empty());
    project
        .json("exec proxmox_vm_info")
        .success()
        .says("debian-12");
}

#[test]
fn the_simulator_replaces_a_tasks_own_host() {
    let real = Sim::start();
    let (user, id, secret) = token(&real);
    let login = format!(
        "api_host=127.0.0.1:{} api_user={user} api_token_id={id} api_token_secret={secret}",
        port(&real)
    );
    Project::new()
        .json(&format!("exec proxmox_vm_info {login} --sim"))
        .success()
        .says("debian-12");
    assert!(real.requests().is_empty());
}

#[test]
fn ca_path_is_what_the_server_is_verified_against() {
    let (sim, other) = (Sim::start(), Sim::start());
    let (_, id, secret) = token(&sim);
    let project = Project::new()
        .with("own.pem", sim.ca_pem())
        .with("other.pem", other.ca_pem());
    // The user is root@pam unless it is given.
    let task = format!(
        "exec proxmox_node_info api_host=127.0.0.1:{} api_token_id={id} api_token_secret={secret} api_timeout=10",
        port(&sim)
    );
    project
        .run(&format!("{task} ca_path=other.pem"))
        .exits(2)
        .says("certificate");
    project
        .run(&format!("{task} ca_path=own.pem api_otp=123456"))
        .exits(2)
        .says("token");
    assert!(sim.requests().is_empty());
    let node = &project
        .json(&format!("{task} ca_path=own.pem"))
        .success()
        .tasks()[0]
        .result["proxmox_nodes"][0];
    assert!(
        node["version"]["release"].is_string() && node["network"][0]["iface"].is_string(),
        "{node}"
    );
}

#[test]
fn no_login_goes_to_a_certificate_that_nothing_vouches_for() {
    let sim = Sim::start();
    let (_, id, secret) = token(&sim);
    let task = format!(
        "exec proxmox_vm_info api_host=127.0.0.1:{} api_token_id={id} api_token_secret={secret}",
        port(&sim)
    );
    let (right, wrong) = (sim.fingerprints().join(","), ["AB"; 32].join(":"));
    let pinned = |url: &str, pin: &str| {
        Project::new()
            .with_env("PVE_URL", url)
            .with_env("PVE_FINGERPRINT", pin)
    };

    Project::new().run(&task).exits(2).says("is not trusted");
    pinned("pve.example.com", &right)
        .run(&task)
        .exits(2)
        .says("is not trusted");
    let lax = format!("{task} validate_certs=false");
    pinned(sim.url(), &wrong)
        .run(&lax)
        .exits(2)
        .says("pinned fingerprint");
    Project::new()
        .run(&format!("{lax} -e pve_fingerprint={wrong}"))
        .exits(2)
        .says("pinned fingerprint");
    assert!(sim.requests().is_empty());

    pinned(sim.url(), &right).run(&task).success();
    pinned("pve.example.com", &wrong).run(&lax).success();
}

#[test]
fn a_pin_holds_against_an_inventory_that_does_not_validate() {
    let sim = Sim::start();
    let (user, id, secret) = token(&sim);
    let source = format!(
        "{{plugin: community.proxmox.proxmox, url: '{}', user: {user}, token_id: {id}, token_secret: {secret}",
        sim.url()
    );
    let project = Project::new()
        .with("strict.proxmox.yml", &format!("{source}}}"))
        .with(
            "lax.proxmox.yml",
            &format!("{source}, validate_certs: false}}"),
        );
    project
        .run("inventory -i strict.proxmox.yml --list")
        .says("is not trusted");
    let lax = || project.pvbook("inventory -i lax.proxmox.yml --list");
    lax()
        .env("PVE_FINGERPRINT", ["AB"; 32].join(":"))
        .run()
        .says("pinned fingerprint");
    assert!(sim.requests().is_empty());
    lax().run().success();
}
