# Brings the VMs of fleet.yml to the cores, memory and disk size in the inventory, one VM at a time.
#
#   pvbook run playbooks/resize.yml -i inventory/demo.yml --limit web -e vm_memory=4096
#
# A VM is rebooted only if it has to be. The first one that fails its health check stops the rollout.
- name: Resize the fleet
  hosts: fleet
  serial: 1
  gather_facts: false
  tasks:
    - name: Set cores and memory
      vm_config:
        cores: "{{ vm_cores }}"
        memory: "{{ vm_memory }}"

    - name: Grow the disk
      disk_resize:
        disk: scsi0
        size: "{{ vm_disk }}"

    - name: Reboot if anything is pending
      vm_power:
        state: rebooted
        only_if_needed: true

    - name: Check its health # it has an address, and answers on `health_port` if that is set
      vm_wait:
        port: "{{ health_port | default(omit) }}"
        timeout: "{{ health_timeout | default(300) }}"
