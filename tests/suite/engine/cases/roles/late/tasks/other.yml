- name: late task
  debug: { msg: "{{ item | default('no item') }}" }
  changed_when: true
  notify: late handler
