# From a Debian or Ubuntu template to a k3s cluster, in one play. Each VM goes ahead on its own, and an
# agent stops only where it needs the server's token.
#
#   pvbook run playbooks/k3s.yml -i inventory/k3s.yml --sim
#
# The simulator makes the VMs, and reports the tasks inside them as undetermined.
- name: Build a k3s cluster
  hosts: k3s
  strategy: graph
  gather_facts: false # there is nothing to ask yet
  become: true
  vars:
    server: "{{ groups.k3s_server[0] }}"
    k3s_role: "{{ 'server' if inventory_hostname == server else 'agent' }}"
    k3s_service: "{{ 'k3s' if k3s_role == 'server' else 'k3s-agent' }}"
  tasks:
    - name: Make the VM
      vm:
        template: "{{ vm_template }}"
        cores: "{{ vm_cores }}"
        memory: "{{ vm_memory }}"
        disks:
          scsi0: { size: "{{ vm_disk }}" }
        tags: [k3s]
        ciuser: "{{ ansible_user }}"
        sshkeys: "{{ vm_ssh_keys | default(omit) }}"
        ipconfig0: { ip: "{{ vm_address }}/24", gw: "{{ vm_gateway }}" }
        vendor_data: "{{ lookup('file', 'k3s.yml', rstrip=false) }}"

    - name: Wait for SSH
      wait_for_connection:

    - name: Install curl
      apt:
        name: curl
        update_cache: true
        cache_valid_time: 86400

    - name: Fetch the installer
      get_url:
        url: https://raw.githubusercontent.com/k3s-io/k3s/{{ k3s_version | urlencode }}/install.sh
        dest: /usr/local/sbin/install-k3s
        mode: "0755"

    - name: Install k3s without starting it
      command:
        cmd: /usr/local/sbin/install-k3s {{ k3s_role }}
        creates: /etc/systemd/system/{{ k3s_service }}.service
      environment:
        INSTALL_K3S_VERSION: "{{ k3s_version }}"
        INSTALL_K3S_SKIP_START: "true"

    - name: Bring up the server
      id: server
      when: k3s_role == 'server'
      block:
        - name: Start the server
          systemd_service: { name: k3s, state: started, enabled: true }

        - name: Read the token
          slurp:
            src: /var/lib/rancher/k3s/server/node-token
          register: token
          no_log: true

    - name: Join the cluster
      id: agents
      needs: { task: server, hosts: k3s_server }
      when: k3s_role == 'agent'
      block:
        - name: Make the configuration directory
          file: { path: /etc/rancher/k3s, state: directory, mode: "0755" }

        - name: Point the agent at the server
          copy:
            dest: /etc/rancher/k3s/config.yaml
            mode: "0600"
            content: |
              server: https://{{ hostvars[server].vm_address }}:6443
              token: {{ hostvars[server].token.content | b64decode | trim }}
          no_log: true
          register: configuration

        - name: Start the agent
          systemd_service:
            name: k3s-agent
            state: "{{ 'restarted' if configuration is changed else 'started' }}"
            enabled: true

    - name: Wait until every node is ready
      needs: { task: agents }
      when: k3s_role == 'server'
      command: k3s kubectl wait --for=condition=Ready --timeout=10s node {{ ansible_play_hosts | join(' ') }}
      register: nodes
      until: nodes.rc == 0
      retries: 30
      changed_when: false
