- hosts: a
  gather_facts: false
  tasks:
    - name: some items
      set_fact: { total: "{{ total | default(0) + item }}" }
      loop: [1, 2, 3]
      when: item != 2
      register: some
    - name: no items
      debug:
      loop: []
      register: empty
    - name: all skipped
      debug:
      loop: [1]
      when: false
      register: skipped
    - name: undefined but skipped
      debug:
      loop: "{{ nothing }}"
      when: nothing is defined
      register: unlooped
    - name: one fails
      assert: { that: item != 'y' }
      with_items: [[x, y], z]
      ignore_errors: true
      register: mixed
    - name: results
      debug:
        msg:
          - "{{ [total, some, empty, skipped, unlooped] }}"
          - "{{ [mixed.failed, mixed.msg, mixed.results | map(attribute='failed'), mixed.results[1].assertion] }}"
    - name: not a list
      debug:
      loop: "{{ flavour }}"
      ignore_errors: true
    - name: loop_control
      debug: { msg: "{{ [letter, at, ansible_loop] }}" }
      loop: [p, q, r]
      loop_control: { loop_var: letter, index_var: at, extended: true, break_when: letter == 'q' }
    - name: with_dict
      debug: { msg: "{{ item.key }}={{ item.value }}" }
      with_dict: { x: 1, y: 2 }
    - name: an item sees the one before
      debug: { msg: "{{ before.msg | default('') }}{{ item }}" }
      loop: [x, y]
      register: before
    - name: until holds
      debug: { msg: again }
      register: tried
      until: tried.attempts == 2
      delay: 0
    - name: until never holds
      debug: { msg: again }
      register: exhausted
      until: false
      retries: 2
      delay: 0
      ignore_errors: true
    - name: retries alone
      fail:
      register: retried
      retries: 1
      delay: 0
      ignore_errors: true
    - name: changed_when
      debug: { msg: x }
      register: changed_one
      changed_when: [changed_one.msg == 'x', true]
    - name: failed_when forgives
      fail: { msg: harmless }
      register: forgiven
      failed_when: forgiven.msg != 'harmless'
    - name: too quiet
      debug: { msg: x, verbosity: 2 }
    - name: tries
      debug:
        msg: >-
          {{ [tried.attempts, exhausted.attempts, exhausted.failed, retried.attempts, changed_one,
              forgiven.failed, forgiven.failed_when_result] }}
    - name: environment and module_defaults
      module_defaults:
        shell: { chdir: / }
      environment: { ONE: "{{ number }}", TWO: outer }
      block:
        - name: run
          shell: echo $ONE $TWO $PWD; exit 3
          environment: { TWO: inner }
          register: ran
          failed_when: ran.rc != 3
    - name: what it printed
      debug: { msg: "{{ [ran.stdout_lines, ran.changed] }}" }
