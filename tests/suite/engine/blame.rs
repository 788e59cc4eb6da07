//! The line that an error points at.

use crate::support::{Project, Ran, Sim};

/// Runs one task for `web1`, with these group variables, and expects it to fail.
fn refused(task: &str, variables: &str) -> Ran {
    let sim = Sim::start();
    Project::new()
        .against(&sim)
        .with("hosts", "web1 pve_vmid=101\n")
        .with("group_vars/all.yml", variables)
        .with(
            "site.yml",
            &format!("- hosts: all\n  gather_facts: false\n  tasks:\n    - {task}\n"),
        )
        .run("run site.yml -i hosts")
}

#[test]
fn an_error_points_at_its_own_argument_among_equal_values() {
    refused("vm_clone: {template: debian-12, tags: web, pool: web}", "").says("--> site.yml:4:56");
}

#[test]
fn an_error_follows_variables_to_where_the_value_is_written() {
    let variables = "chosen: '{{ settings.pool }}'\nsettings:\n  tags: web\n  pool: web\n";
    refused(
        "vm_clone: {template: debian-12, pool: '{{ chosen }}'}",
        variables,
    )
    .says("--> group_vars/all.yml:4:9");
}

#[test]
fn an_error_finds_an_argument_in_a_map_of_arguments() {
    let variables = "arguments:\n  template: debian-12\n  tags: web\n  pool: web\n";
    refused("vm_clone: '{{ arguments }}'", variables).says("--> group_vars/all.yml:4:9");
}

#[test]
fn an_error_points_at_the_part_of_a_value_that_is_wrong() {
    let task = "vm_clone: {template: debian-12, net0: '{{ nic }}'}";
    refused(task, "nic: virtio,bridge=vmbr9\n").says("--> group_vars/all.yml:1:20");
}

#[test]
fn an_error_about_the_node_points_at_pve_node() {
    refused("vm_clone: {template: debian-12}", "pve_node: pve9\n")
        .says("--> group_vars/all.yml:1:11");
}

#[test]
fn a_check_of_a_module_points_at_the_argument_that_it_blames() {
    refused("user: {name: deploy, umask: wide}", "")
        .exits(1)
        .says("--> site.yml:4:35");
    refused("sysctl: {value: 1, name: a=b}", "")
        .exits(1)
        .says("--> site.yml:4:32");
}

#[test]
fn an_undefined_variable_names_the_unordered_task_that_sets_it() {
    let run = |variable: &str| {
        let playbook = format!(
            "
            - hosts: a
              strategy: graph
              tasks:
                - {{id: setter, after: [], set_fact: {{port: 1, undefined: 2}}}}
                - {{after: [], debug: {{msg: '{{{{ {variable} }}}}'}}}}
            "
        );
        super::project(&playbook).run("run site.yml").exits(2)
    };
    run("port").says("add `setter` to this task's `after`");
    run("other").never_says("`setter`");
}
