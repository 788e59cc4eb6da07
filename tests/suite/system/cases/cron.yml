busybox: true
prepare: |
  useradd ann; rm -f /var/spool/cron/crontabs/*
  printf '# mine\n5 4 * * * /bin/mine\n' | crontab -
snapshot: |
  crontab -l; crontab -u ann -l; cat /etc/cron.d/app; stat -c %a /etc/cron.d/app
fields: [jobs, envs, cron_file, state]
steps:
  - {cron: {name: "it's $(one)", minute: "*/5", job: "echo 'a  b' >/dev/null"}, shows: "*/5 * * * * echo 'a  b'"}
  - {cron: {name: "it's $(one)", hour: 3, weekday: 1-5, job: /bin/true, disabled: true}}
  - {cron: {name: boot, user: ann, special_time: reboot, job: /bin/true}}
  - {cron: {name: PATH, env: true, job: "/bin:/usr/bin"}}
  - {cron: {name: MAILTO, env: true, job: "", insertafter: PATH}}
  - {cron: {name: PATH, env: true, state: absent}}
  - {cron: {name: "it's $(one)", state: absent}, shows: 5 4 * * * /bin/mine}
  - {cron: {name: bad, minute: "x", job: /bin/true}, expect: failed}
  - {cron: {name: app, cron_file: app, user: ann, minute: 0, job: /bin/app}, shows: 0 * * * * ann /bin/app}
  - {cron: {name: app, cron_file: app, state: absent}}
  - {cron: {name: x, user: nemo, job: /bin/true}, expect: failed}
  - {cron: {name: adopted, minute: 5, hour: 4, job: /bin/mine}, shows: "# mine\n#Ansible: adopted\n5 4 * * * /bin/mine\n"}
  - {cron: {name: blank, user: "", cron_file: "", job: /bin/blank}, shows: "* * * * * /bin/blank"}
