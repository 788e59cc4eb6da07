- name: red
  debug: { msg: "red {{ item | default('') }}" }
