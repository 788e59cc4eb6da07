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
    - name: Upload the cloud-init snippet
      snippet_upload:
        storage: "{{ snippet_storage }}"
        filename: fleet-vendor.yml
        src: vendor.yml

    - name: Clone the template
      after: [] # does not wait for the snippet; a task without `after` waits for all above it
      vm_clone:
        template: "{{ vm_template }}"
        full: "{{ vm_storage is defined }}"
        storage: "{{ vm_storage | default(omit) }}"
        cores: "{{ vm_cores }}"
        memory: "{{ vm_memory }}"

    - name: Grow the disk
      disk_resize:
        disk: "{{ vm_disk }}"
        size: "{{ vm_disk_size }}"

    - name: Set up cloud-init
      vm_config:
        agent: 1
        ciuser: "{{ vm_user }}"
        sshkeys: "{{ vm_ssh_keys | default(omit) }}"
        ipconfig0: ip=dhcp
        cicustom:
          vendor: "{{ snippet_storage }}:snippets/fleet-vendor.yml"

    - name: Refresh the cloud-init drive
      cloudinit_regen:

    - name: Start the VM
      vm_power:
        state: started

    - name: Wait for an address
      vm_wait:
        for: address
      register: booted

    - name: Show how to log in
      debug:
        msg: "ssh {{ vm_user }}@{{ booted.address }}"
