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

    - name: Create the container
      ct_create:
        ostemplate: "{{ ct_archive_storage }}:vztmpl/{{ ct_archive_url | basename }}"
        storage: "{{ ct_storage }}"
        ssh_public_keys: "{{ ct_ssh_keys | default(omit) }}"
        cores: "{{ ct_cores }}"
        memory: "{{ ct_memory }}"
        net0: "{{ ct_network }}"
        mp0: "{{ ct_data | default(omit) }}"
        features: { nesting: true } # systemd needs it in an unprivileged container
        onboot: true
        tags: "{{ group_names }}"

    - name: Grow the root volume
      ct_resize:
        size: "{{ ct_disk }}"

    - name: Start
      ct_power:
        state: started

    - name: Wait for an address
      ct_wait:
      register: container

    - name: Show the address
      debug:
        msg: "{{ container.address }}"
