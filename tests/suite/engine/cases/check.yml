# run with: --check --limit web --skip-tags skipped --start-at-task 'start*'
- hosts: all
  gather_facts: false
  tasks:
    - name: before the start
      fail:

- hosts: all
  gather_facts: false
  tasks:
    - name: also before the start
      fail:
    - name: start here
      debug: { msg: "{{ [ansible_check_mode, ansible_limit, ansible_play_hosts, ansible_skip_tags] }}" }
    - name: tagged
      fail:
      tags: skipped
    - name: not run
      command: "false"
      run_once: true
    - name: really run
      command: echo real
      check_mode: false
      register: real
      run_once: true
    - name: its output
      debug: { msg: "{{ real.stdout }}" }
    - name: hidden
      debug: { msg: secret }
      no_log: true
