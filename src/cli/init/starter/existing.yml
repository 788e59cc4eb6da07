- name: Keep existing @PLURAL@ as described
  hosts: @GROUP@
  strategy: graph
  gather_facts: false
  tasks:
    - name: Size the disks
      @RESIZE@:
        name: "{{ @PREFIX@_name | default(inventory_hostname) }}"
        disk: "{{ item.key }}"
        size: "{{ item.value }}"
      loop: "{{ @PREFIX@_disks | default({}) | dict2items }}"
      loop_control:
        label: "{{ item.key }}"

    - name: Apply the settings
      @PREFIX@_config:
        name: "{{ @PREFIX@_name | default(inventory_hostname) }}"
