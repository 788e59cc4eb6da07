- name: inner include
  include_tasks: red.yml
  loop: ["{{ outer }}1", "{{ outer }}2"]
