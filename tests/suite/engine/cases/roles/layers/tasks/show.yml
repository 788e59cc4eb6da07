- name: each layer beats the one below
  vars: { l_task: task, l_included: task }
  debug:
    msg: >-
      {{ [l_default, l_inventory_group, l_group_all, l_group_web, l_inventory_host, l_host_file, l_play,
          l_vars_file, l_role, l_block, l_task, l_included, l_set, l_param, l_include, l_extra] }}
