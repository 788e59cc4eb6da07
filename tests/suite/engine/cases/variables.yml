# run with: -e l_extra=extra
- hosts: a
  gather_facts: false
  vars: { l_play: play, l_vars_file: play }
  vars_files: [layers.yml]
  roles:
    - { role: layers, l_param: role parameter, l_include: role parameter }
  tasks:
    - name: after the role
      debug: { msg: "{{ [l_default, l_role, l_param, l_include is defined] }}" }

- name: magic
  hosts: web:db
  gather_facts: false
  vars: { of_play: 1 }
  vars_files:
    - "vars/{{ flavour }}.yml"
    - [missing.yml, vars/layers.yml]
  tasks:
    - name: magic variables
      debug:
        msg:
          - "{{ [inventory_hostname, group_names, groups.web, ansible_play_hosts, ansible_play_batch] }}"
          - "{{ [ansible_play_name, ansible_check_mode, ansible_host, ansible_version.major, ansible_facts] }}"
          - "{{ [colour, l_vars_file, l_set | default('unset'), vars.of_play] }}"
    - name: set a fact
      set_fact: { double: "{{ number * 2 }}", "key_{{ flavour }}": true, left_out: "{{ omit }}" }
    - name: hostvars is lazy and has no play variables
      debug:
        msg: "{{ [hostvars.c.lazy, hostvars.c.double, hostvars.b.key_blue, hostvars.a.of_play is defined, left_out is defined] }}"
    - name: overwrite it
      set_fact: double=0
    - name: all peers
      debug: { msg: "{{ groups.all | map('extract', hostvars, 'double') | list }}" }

- hosts: a
  gather_facts: false
  tasks:
    - name: cacheable
      set_fact: { kept: 1, cacheable: true }
    - name: read a folder
      include_vars: { dir: vars/many, ignore_unknown_extensions: true, name: many }
    - name: read some of a folder
      include_vars: { dir: vars/many, files_matching: "1" }
    - name: merge a file
      include_vars: { file: many/2.yml, hash_behaviour: merge }
    - name: what was read
      debug: { msg: "{{ [ansible_facts.kept, many, first, shared] }}" }
    - name: a stray file
      include_vars: { dir: vars/many }
      ignore_errors: true
    - meta: clear_facts
    - name: after clear_facts
      debug: { msg: "{{ [ansible_facts, kept] }}" }
    - name: output with braces
      command: printf '\173\173 1 + 1 \175\175'
      register: braces
    - name: copy it
      set_fact: { copied: "{{ braces.stdout }}" }
    - name: output is never a template
      debug: { msg: "{{ [braces.stdout, copied] }}" }
    - name: an expression
      debug: var=many.first
    - name: a failed task sets nothing
      set_fact: { lost: 1 }
      failed_when: true
      ignore_errors: true
    - name: undefined
      debug: { msg: "{{ lost }}" }
      ignore_errors: true
    - name: conditions in a variable
      vars: { checks: [number == 1, number == 2] }
      assert: { that: "{{ checks }}" }
      ignore_errors: true
