# A dozen VMs over three nodes. The names of nodes, storages and the template are the simulator's.
# For a real cluster, change them and set PVE_URL, PVE_TOKEN and PVE_FINGERPRINT (docs/first-rollout.md).
fleet:
  vars:
    pve_fleet: demo # a VM of this fleet whose host is removed is an orphan, which `--prune` destroys
    vm_template: debian-12
    snippet_storage: local # for step-by-step.yml; `vm` finds one by itself
    vm_user: admin
    ansible_user: "{{ vm_user }}"
    vm_network: { ip: dhcp }
    # vm_ssh_keys: "{{ lookup('file', '~/.ssh/id_ed25519.pub') }}"
  children:
    web:
      vars:
        vendor_data: web.yml
        vm_cores: 2
        vm_memory: 2048
        vm_disk: 20G
      hosts:
        web1: { pve_vmid: 101, pve_node: pve1 }
        web2: { pve_vmid: 102, pve_node: pve2 }
        web3: { pve_vmid: 103, pve_node: pve3 }
        web4: { pve_vmid: 104, pve_node: pve1 }
        web5: { pve_vmid: 105, pve_node: pve2 }
        web6: { pve_vmid: 106, pve_node: pve3 }
        web7: { pve_vmid: 107, pve_node: pve1 }
        web8: { pve_vmid: 108, pve_node: pve2 }
        web9: { pve_vmid: 109, pve_node: pve3 }
    db:
      vars:
        vendor_data: db.yml
        vm_storage: local-lvm # full clones, on each node's own disks
        vm_cores: 4
        vm_memory: 8192
        vm_disk: 40G
      hosts:
        db1: { pve_vmid: 201, pve_node: pve1, vm_network: { ip: 192.0.2.21/24, gw: 192.0.2.1 } }
        db2: { pve_vmid: 202, pve_node: pve2, vm_network: { ip: 192.0.2.22/24, gw: 192.0.2.1 } }
        db3: { pve_vmid: 203, pve_node: pve3, vm_network: { ip: 192.0.2.23/24, gw: 192.0.2.1 } }

# Snippets are written over SSH, as root at each node's cluster address. To log in another way, list the nodes:
# nodes:
#   hosts:
#     pve1: { ansible_host: 192.0.2.11, ansible_user: admin, ansible_become: true }
