- hosts: all
  gather_facts: false
  max_fail_percentage: 34
  tasks:
    - name: a third is allowed
      fail:
      when: inventory_hostname == 'a'
    - name: two thirds are not
      fail:
      when: inventory_hostname == 'b'
    - name: never
      debug:

- hosts: all
  gather_facts: false
  tasks:
    - name: never either
      debug:
