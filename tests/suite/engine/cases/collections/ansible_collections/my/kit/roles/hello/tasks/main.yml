- name: names in a collection
  debug: { msg: "{{ [role_name, ansible_role_name, ansible_collection_name] }}" }
