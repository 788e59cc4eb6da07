- hosts: web
  gather_facts: false
  vars: { service: api }
  pre_tasks:
    - name: before
      debug:
      changed_when: true
      notify: second
  tasks:
    - name: notifies out of order
      debug:
      changed_when: inventory_hostname == 'a'
      notify: [second, first, second]
    - name: notifies a topic
      debug:
      changed_when: item == 2
      loop: [1, 2]
      notify: topic
    - meta: flush_handlers
      when: inventory_hostname == 'a'
    - name: notifies by a template
      debug:
      changed_when: true
      notify: ["restart {{ service }}", from a file, once]
    - name: unchanged
      debug:
      notify: never
  post_tasks:
    - name: after
      debug:
  handlers:
    - name: first
      debug:
      changed_when: true
      notify: chained
    - name: second
      debug:
    - name: listener
      debug:
      listen: topic
    - name: "restart {{ service }}"
      debug: { msg: earlier }
    - name: chained
      debug:
      listen: [other, topic]
    - name: restart api
      debug: { msg: later }
    - name: from a file
      include_tasks: tasks/red.yml
    - name: once
      debug:
      run_once: true
    - name: never
      fail:

- hosts: web
  gather_facts: false
  tasks:
    - block:
        - name: notifies a failing handler
          debug:
          changed_when: true
          notify: fails
        - meta: flush_handlers
      rescue:
        - name: the handler is rescued
          debug:
    - name: notifies before failing
      debug:
      changed_when: true
      notify: lost on a
    - name: a fails
      fail:
      when: inventory_hostname == 'a'
  handlers:
    - name: fails
      fail:
    - name: lost on a
      debug:

- hosts: b:c
  gather_facts: false
  force_handlers: true
  tasks:
    - name: notifies under force_handlers
      debug:
      changed_when: true
      notify: forced
    - name: b fails
      fail:
      when: inventory_hostname == 'b'
  post_tasks:
    - name: only c
      debug:
  handlers:
    - name: forced
      debug:
