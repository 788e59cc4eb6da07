# Empties a node, for maintenance.
#
#   pvbook run playbooks/drain.yml -i inventory/demo.yml -e drain_node=pve1
#
# Each guest goes to a node that has the memory, storages and bridges for it. Running VMs move live.
- name: Move the fleet's VMs, several at once
  hosts: fleet
  gather_facts: false
  tasks:
    - name: Leave the node
      vm_migrate:
        away_from: "{{ drain_node }}"

- name: Move whatever else is there
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Drain the node
      node_drain:
        node: "{{ drain_node }}"
        restart_containers: true
