l_group_all: group_vars/all
l_group_web: group_vars/all
lazy: "{{ inventory_hostname }}-{{ number }}"
