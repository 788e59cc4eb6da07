- name: names from Galaxy
  debug: { msg: "{{ [role_name, ansible_role_name, ansible_collection_name] }}" }
