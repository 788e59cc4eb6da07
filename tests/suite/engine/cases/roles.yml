- hosts: web
  gather_facts: false
  roles:
    - app
    - base
    - { role: app, port_number: 8080 }
  tasks:
    - name: private include
      include_role: { name: late, tasks_from: other }
      loop: [x, y]
    - name: not seen yet
      debug: { msg: "{{ late_value | default('hidden') }}" }
      run_once: true
    - name: public include
      include_role: { name: late, tasks_from: other, public: true }
    - name: seen now
      debug: { msg: "{{ late_value }}" }
    - block:
        - name: a bad argument
          include_role: { name: app }
          vars: { port_number: many }
          when: inventory_hostname == 'a'
      rescue:
        - name: refused
          debug: { msg: "{{ ansible_failed_result.argument_errors | length }}" }
    - name: check by hand
      validate_argument_spec:
        argument_spec: { number: { type: int, choices: [1] } }
      ignore_errors: true
