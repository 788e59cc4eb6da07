- name: listens
  debug:
  listen: settings changed
- name: by name
  debug:
- name: never notified
  meta: flush_handlers
