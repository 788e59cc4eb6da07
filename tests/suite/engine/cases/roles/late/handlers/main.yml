- name: late handler
  debug:
