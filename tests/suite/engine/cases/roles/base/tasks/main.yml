- name: base task
  debug: { msg: "{{ [role_name, role_path | basename] }}" }
