- hosts: all
  gather_facts: false
  tasks:
    - block:
        - fail:
      always:
        - meta: clear_host_errors
    - debug: {msg: next task}
    - command: "true"
      failed_when: no_such_variable
      ignore_errors: true
      register: broken
    - debug: {msg: "{{ broken.failed_when_result is string }}"}
    - name: so that the exit codes agree
      fail:
      when: inventory_hostname == 'a'
