- name: set the flag
  set_fact: { flag: true }
- name: after the flag
  debug:
