- hosts: all
  gather_facts: false
  any_errors_fatal: true
  tasks:
    - name: ignored is not fatal
      fail:
      ignore_errors: true
    - block:
        - name: c fails
          fail:
          when: inventory_hostname == 'c'
        - name: never
          debug:
      always:
        - name: always runs on all
          debug:
    - name: never either
      debug:
