# From a system archive to running containers with addresses. Each host of the group `containers` is one; it need
# not exist yet.
#
#   pvbook run playbooks/containers.yml -i inventory/containers.yml --sim
#
# Run it again at any time: it finishes what is unfinished and changes only what differs.
- name: Roll out the containers
  hosts: containers
  strategy: graph
  gather_facts: false
  tasks:
    - name: Fetch the system archive # once for each node that needs it
      storage_file:
        storage: "{{ ct_archive_storage }}"
        content_type: vztmpl
        url: "{{ ct_archive_url }}"

    - name: Make the container # returns once it has an address
      ct:
        ostemplate: "{{ ct_archive_storage }}:vztmpl/{{ ct_archive_url | basename }}"
        storage: "{{ ct_storage }}"
        disks:
          rootfs: { size: "{{ ct_disk }}" }
          mp0: "{{ ct_data | default(omit) }}"
        ssh_public_keys: "{{ ct_ssh_keys | default(omit) }}"
        cores: "{{ ct_cores }}"
        memory: "{{ ct_memory }}"
        net0: "{{ ct_network }}"
        features: { nesting: true } # systemd needs it in an unprivileged container
        onboot: true
        tags: "{{ group_names }}"
      register: container

    - name: Show the address
      debug:
        msg: "{{ container.address }}"
