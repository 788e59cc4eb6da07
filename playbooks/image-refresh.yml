# The monthly image refresh: each VM of the group `fleet` gets a new system disk from `vm_template`, one VM at a time.
#
#   pvbook plan playbooks/image-refresh.yml -i inventory -e vm_template=debian-13-2027-01
#   pvbook run  playbooks/image-refresh.yml -i inventory -e vm_template=debian-13-2027-01
#
# Everything on the system disks is lost. Data disks, ids, addresses, HA, firewall rules and backup jobs stay.
# A VM that does not come up gets its old disk back, and the play stops there.
- name: Refresh the fleet's image
  hosts: fleet
  serial: 1
  gather_facts: false
  tasks:
    - name: Rebuild the VM # returns once the new system is up
      vm:
        template: "{{ vm_template }}"
        generation: "{{ vm_generation | default(omit) }}" # change it to rebuild from the same template
        timeout: "{{ vm_boot_timeout | default(600) }}"
        allow: [rebuild]

    # Put the roles that set the new system up here.

    - name: Check that its services have started # a failure keeps the next VM from going down
      command: systemctl is-system-running --wait
      changed_when: false
      tags: health
