- hosts: a
  gather_facts: false
  roles: [my.kit.hello, ann.tool]
  tasks:
    - name: notifies by the role's names
      debug:
      changed_when: true
      notify: ["my.kit.hello : settings changed", "hello : by name"]
    - name: the name of a variable cannot be worked out
      debug: { var: "{{ lookup('vars', 'no_such_variable') }}" }
      ignore_errors: true

- hosts: a
  gather_facts: false
  collections: [my.kit]
  roles: [hello]
