# One k3s server and three agents. The names of nodes, storages and the template are the simulator's.
# For a real cluster, change them, give your SSH key, and set PVE_URL, PVE_TOKEN and PVE_FINGERPRINT.
k3s:
  vars:
    pve_fleet: k3s
    k3s_version: v1.33.4+k3s1
    vm_template: debian-12
    vm_cores: 2
    vm_memory: 4096
    vm_disk: 30G
    vm_gateway: 192.0.2.1
    # vm_ssh_keys: "{{ lookup('file', '~/.ssh/id_ed25519.pub') }}"
    ansible_user: admin
  children:
    k3s_server:
      hosts:
        k3s-server: { pve_vmid: 301, pve_node: pve1, vm_address: 192.0.2.31 }
    k3s_agents:
      hosts:
        k3s-agent1: { pve_vmid: 311, pve_node: pve1, vm_address: 192.0.2.41 }
        k3s-agent2: { pve_vmid: 312, pve_node: pve2, vm_address: 192.0.2.42 }
        k3s-agent3: { pve_vmid: 313, pve_node: pve3, vm_address: 192.0.2.43 }
