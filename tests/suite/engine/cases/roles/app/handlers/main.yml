- name: reload
  debug:
