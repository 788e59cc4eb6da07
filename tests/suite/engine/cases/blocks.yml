- hosts: all
  gather_facts: false
  tasks:
    - block:
        - name: a fails
          fail: { msg: broken }
          when: inventory_hostname == 'a'
        - name: rest of the body
          debug:
      rescue:
        - name: rescue
          debug: { msg: "{{ [ansible_failed_task.name, ansible_failed_result.msg] }}" }
      always:
        - name: always
          debug:
    - block:
        - block:
            - name: include by host
              include_tasks: "tasks/{{ flavour }}.yml"
              vars: { fails: true }
          always:
            - name: inner always
              debug:
        - name: after the inner block
          debug:
      rescue:
        - name: outer rescue
          debug: { msg: "{{ ansible_failed_result.msg }}" }
    - name: looped include
      include_tasks: tasks/nested.yml
      loop: "{{ ['both', flavour] }}"
      loop_control: { loop_var: outer }
      when: inventory_hostname != 'c'
    - name: an import's condition is each task's
      import_tasks: tasks/sets.yml
      when: flag is not defined
    - block:
        - name: b and c fail
          fail:
          when: number > 1
      rescue:
        - name: c fails again
          fail:
          when: number == 3
      always:
        - name: always after a failed rescue
          debug:
    - meta: end_host
      when: inventory_hostname == 'b'
    - name: only a is left
      debug:

- hosts: all
  gather_facts: false
  tasks:
    - name: c stays out
      debug: { msg: "{{ [ansible_play_hosts, ansible_play_hosts_all] }}" }
    - meta: clear_host_errors

- hosts: all
  gather_facts: false
  tasks:
    - name: c is back
      debug:
    - name: a missing file
      include_tasks: "{{ flavour }}-missing.yml"
      when: inventory_hostname == 'b'
