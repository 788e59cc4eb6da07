# Empties a node, for maintenance.
#
#   pvbook run playbooks/drain.yml -i inventory/demo.yml -e drain_node=pve1
#
# Each guest goes to a node that has the memory, storages and bridges for it. Running VMs move live, several at once.
- name: Empty a node
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Drain the node
      node_drain:
        node: "{{ drain_node }}"
        restart_containers: true
