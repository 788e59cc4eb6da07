# Makes every host of the group `fleet`, and is safe to run again.
#
#   pvbook run playbooks/fleet.yml --sim    on a simulated cluster
#   pvbook plan playbooks/fleet.yml         what would change on the real one
#   pvbook run playbooks/fleet.yml          do it
- name: Roll out the fleet
  hosts: fleet
  strategy: graph # each VM goes at its own pace
  gather_facts: false # the VMs may not exist yet
  tasks:
    - name: Make the VM # returns once it is up; `pvbook doc vm` lists all that it takes
      vm:
        template: "{{ vm_template }}"
        full: "{{ vm_storage is defined }}"
        storage: "{{ vm_storage | default(omit) }}"
        cores: "{{ vm_cores }}"
        memory: "{{ vm_memory }}"
        disks:
          @DISK@: { size: "{{ vm_disk_size }}" }
        agent: true
        ciuser: "{{ vm_user }}"
        sshkeys: "{{ vm_ssh_keys | default(omit) }}"
        ipconfig0: { ip: dhcp }
        vendor_data: "{{ lookup('file', 'vendor.yml', rstrip=false) }}"
      register: vm

    - name: Show how to log in
      debug:
        msg: "ssh {{ vm_user }}@{{ vm.address }}"
