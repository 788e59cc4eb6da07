- name: app task
  debug: { msg: "{{ port_number }}" }
  changed_when: true
  notify: reload
- meta: end_role
  when: inventory_hostname == 'b'
- name: not on b
  debug:
