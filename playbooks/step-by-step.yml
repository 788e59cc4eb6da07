# What fleet.yml does, with one module for each step. Use these to put tasks of your own between the steps, or to let
# many VMs share one snippet.
#
#   pvbook run playbooks/step-by-step.yml -i inventory/demo.yml --sim
- name: Roll out the fleet step by step
  hosts: fleet
  strategy: graph # each VM goes ahead on its own: one boots while the next is cloned
  gather_facts: false
  tasks:
    - name: Upload the vendor snippet
      snippet_upload:
        storage: "{{ snippet_storage }}"
        filename: "pvbook-{{ vendor_data }}"
        src: "{{ vendor_data }}"

    - name: Clone the template
      after: [] # does not wait for the snippet
      vm_clone:
        template: "{{ vm_template }}"
        storage: "{{ vm_storage | default(omit) }}"
        cores: "{{ vm_cores }}"
        memory: "{{ vm_memory }}"
        tags: "{{ group_names }}"

    - name: Grow the disk
      disk_resize:
        disk: scsi0
        size: "{{ vm_disk }}"

    - name: Set up cloud-init
      vm_config:
        ciuser: "{{ vm_user }}"
        sshkeys: "{{ vm_ssh_keys | default(omit) }}"
        ipconfig0: "{{ vm_network }}"
        cicustom:
          vendor: "{{ snippet_storage }}:snippets/pvbook-{{ vendor_data }}"

    - name: Regenerate the cloud-init image
      cloudinit_regen:

    - name: Start
      vm_power:
        state: started

    - name: Wait for an address
      vm_wait:
      register: vm

    - name: Show the address
      debug:
        msg: "{{ vm.address }}"
