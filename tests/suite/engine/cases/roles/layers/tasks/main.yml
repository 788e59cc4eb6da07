- name: read a file
  include_vars: included.yml
- name: set facts
  set_fact: { l_set: set_fact, l_param: set_fact }
- vars: { l_block: block, l_task: block }
  block:
    - name: include
      include_tasks: show.yml
      vars: { l_include: include parameter, l_extra: include parameter }
