# From a template to running VMs with addresses. Each host of the group `fleet` is a VM; it need not exist yet.
#
#   pvbook run playbooks/fleet.yml -i inventory/demo.yml --sim
#
# Run it again at any time: it finishes what is unfinished and changes only what differs.
# Add `--prune` to destroy the VMs whose hosts you have taken out of the inventory.
- name: Roll out the fleet
  hosts: fleet
  strategy: graph # each VM goes ahead on its own: one boots while the next is cloned
  gather_facts: false
  tasks:
    - name: Make the VM # returns once it is up
      vm:
        template: "{{ vm_template }}"
        storage: "{{ vm_storage | default(omit) }}"
        cores: "{{ vm_cores }}"
        memory: "{{ vm_memory }}"
        disks:
          scsi0: { size: "{{ vm_disk }}" }
        tags: "{{ group_names }}"
        ciuser: "{{ vm_user }}"
        sshkeys: "{{ vm_ssh_keys | default(omit) }}"
        ipconfig0: "{{ vm_network }}"
        vendor_data: "{{ lookup('file', vendor_data, rstrip=false) }}"
      register: vm

    - name: Show the address
      debug:
        msg: "{{ vm.address }}"
