- name: blue
  debug: { msg: "blue {{ item | default('') }}" }
- name: blue fails
  fail: { msg: in blue }
  when: fails | default(false)
