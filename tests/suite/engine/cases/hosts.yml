all:
  vars:
    ansible_connection: local
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
    l_inventory_group: inventory group
    l_group_all: inventory group
  children:
    web:
      hosts:
        a: { number: 1, flavour: red, l_inventory_host: inventory host, l_host_file: inventory host }
        b: { number: 2, flavour: blue }
    db:
      hosts:
        c: { number: 3, flavour: red }
