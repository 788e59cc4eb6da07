# Destroys the VMs of fleet.yml, with their disks and their own snippets. The template stays.
#
#   pvbook plan playbooks/teardown.yml -i inventory/demo.yml
#   pvbook run playbooks/teardown.yml -i inventory/demo.yml
#
# A VM is destroyed only if both its name and its id are the inventory's.
- name: Tear down the fleet
  hosts: fleet
  strategy: graph
  gather_facts: false
  tasks:
    - name: Take a last backup
      when: backup_storage is defined
      block:
        - name: Look for the VM
          vm_info:
          register: vm

        - name: Back it up
          when: vm.exists
          vm_backup:
            storage: "{{ backup_storage }}"

    - name: Destroy
      vm:
        state: absent
