use crate::support::{Project, repository};

fn example() -> String {
    format!(
        "{:?} -i {:?}",
        repository("playbooks/k3s.yml"),
        repository("inventory/k3s.yml")
    )
}

#[test]
fn the_k3s_example_makes_its_vms_and_leaves_their_insides_undetermined() {
    let project = Project::new();
    project.run(&format!("validate {}", example())).success();
    let ran = project.json(&format!("run {} --sim", example())).success();
    for (host, address) in [("k3s-server", "192.0.2.31"), ("k3s-agent3", "192.0.2.43")] {
        assert_eq!(ran.task(host, "Make the VM").result["address"], address);
        assert_eq!(ran.task(host, "Install curl").status, "undetermined");
    }
    let tasks = ran.tasks();
    let place = |host: &str, name: &str| {
        tasks
            .iter()
            .position(|task| task.host == host && task.name == name)
            .unwrap()
    };
    for agent in ["k3s-agent1", "k3s-agent2", "k3s-agent3"] {
        assert!(
            place("k3s-server", "Read the token")
                < place(agent, "Make the configuration directory")
        );
        assert_eq!(
            ran.task(agent, "Point the agent at the server").status,
            "undetermined"
        );
        assert!(
            place(agent, "Start the agent") < place("k3s-server", "Wait until every node is ready")
        );
    }
}
