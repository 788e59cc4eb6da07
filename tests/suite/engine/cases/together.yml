- hosts: all
  gather_facts: false
  serial: [1, 67%]
  tasks:
    - name: once a batch
      set_fact: { leader: "{{ inventory_hostname }}" }
      run_once: true
      register: once
    - name: everyone has it
      debug: { msg: "{{ [leader, once.ansible_facts, ansible_play_batch] }}" }

- hosts: all
  gather_facts: false
  order: reverse_sorted
  tasks:
    - name: the first host decides
      debug:
      run_once: true
      when: inventory_hostname == 'a'
    - name: a template that says no
      debug:
      run_once: "{{ 1 > 2 }}"
    - name: delegated facts
      set_fact: { "from_{{ inventory_hostname }}": "{{ number }}" }
      delegate_to: a
      delegate_facts: true
    - name: delegated without them
      set_fact: { own: "{{ number }}" }
      delegate_to: localhost
    - name: where they went
      debug: { msg: "{{ [from_c | default('none'), own, hostvars.localhost.own is defined] }}" }
    - name: group
      group_by: { key: "is {{ flavour }}", parents: coloured }
    - name: add hosts
      add_host: { name: "{{ item }}", groups: "new,newer", added_by: "{{ inventory_hostname }}" }
      loop: [d, e]
    - name: groups now
      debug: { msg: "{{ [groups['is-red'] | sort, groups.coloured | sort, groups.newer, group_names] }}" }
    - name: stats
      set_stats: { data: { seen: 1 } }

- hosts: new
  gather_facts: false
  serial: 1
  tasks:
    - name: on a new host
      debug: { msg: "{{ [added_by, group_names] }}" }
    - meta: end_batch
    - name: never after end_batch
      fail:

- hosts: web
  gather_facts: false
  serial: 1
  tasks:
    - name: first batch only
      debug:
    - meta: end_play
    - name: never after end_play
      fail:

- hosts: web
  gather_facts: false
  tasks:
    - any_errors_fatal: true
      block:
        - name: b fails for both
          fail:
          when: inventory_hostname == 'b'
        - name: never after a fatal error
          fail:
      rescue:
        - name: both are rescued
          debug:
    - name: one failure stops all
      fail:
      run_once: true

- hosts: db
  gather_facts: false
  tasks:
    - name: never after a play that lost all its hosts
      fail:
