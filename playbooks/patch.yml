# Patches the VMs of fleet.yml under a snapshot. One that fails is rolled back, and no later batch is begun.
#
#   pvbook run playbooks/patch.yml -i inventory/demo.yml
#
# The commands run as root through the guest agent, so the VMs need no SSH.
- name: Patch the fleet
  hosts: fleet
  serial: [1, 25%]
  max_fail_percentage: 0
  gather_facts: false
  vars:
    ansible_connection: qemu_agent
    patch_command: apt-get update && DEBIAN_FRONTEND=noninteractive apt-get -y upgrade
    health_command: systemctl is-system-running --wait
  tasks:
    # A name of its own for each run: a rollback to an older run's snapshot would lose all that came since.
    - name: Name the snapshot
      set_fact:
        patch_snapshot: "patch-{{ now(utc=true, fmt='%Y%m%d-%H%M%S') }}"

    - name: Take a snapshot
      vm_snapshot:
        snapshot: "{{ patch_snapshot }}"
        keep: 2
        prefix: patch-

    - block:
        - name: Patch
          shell: "{{ patch_command }}"

        - name: Reboot
          vm_power:
            state: rebooted

        - name: Wait for the VM
          vm_wait:

        - name: Check its health
          shell: "{{ health_command }}"
          changed_when: false

      rescue:
        - name: Roll back
          vm_snapshot:
            snapshot: "{{ patch_snapshot }}"
            state: rollback
            force: true # a broken guest may not shut down, and its disks are rolled back anyway
            start: true

        - name: Wait for the VM as it was
          vm_wait:

        - name: Report the failure
          fail:
            msg: "`{{ ansible_failed_task.name }}` failed, so the VM was rolled back to {{ patch_snapshot }}"
