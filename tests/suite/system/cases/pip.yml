prepare: |
  mkdir /srv/wheels; cd /srv/wheels
  for version in 1.0 2.0; do
    info=my_app-$version.dist-info; mkdir $info
    printf 'Metadata-Version: 2.1\nName: my-app\nVersion: %s\n' $version >$info/METADATA
    printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >$info/WHEEL
    printf '%s,,\n' $info/METADATA $info/WHEEL $info/RECORD >$info/RECORD
    zip -qr my_app-$version-py3-none-any.whl $info
  done
  printf '[global]\nno-index = true\nfind-links = /srv/wheels\n' >/etc/pip.conf; rm -rf /root/.config/pip /root/.pip
  echo 'my-app<2' >/srv/requirements.txt
  # Borrowing the system's pip is much quicker than giving the environment its own.
  program /usr/local/sbin/make-env <<'END'
  for path; do :; done
  [ "$path" != --help ] || exit 0
  python3 -m venv --without-pip "$path"
  ln -s /usr/lib/python3/dist-packages/pip "$path"/lib/*/site-packages/
  printf '#!/bin/sh\nexec "%s/bin/python" -m pip "$@"\n' "$path" >"$path/bin/pip"; chmod 755 "$path/bin/pip"
  END
snapshot: ls /srv/env/lib/*/site-packages | grep my_app
fields: [name, version, requirements, virtualenv, state]
steps:
  - {pip: {name: My.App, version: "1.0", virtualenv: /srv/env, virtualenv_command: make-env}, shows: my_app-1.0}
  - {pip: {name: my-app, state: latest, virtualenv: /srv/env}, shows: my_app-2.0}
  - {pip: {requirements: /srv/requirements.txt, virtualenv: /srv/env}, shows: my_app-1.0}
  - {pip: {name: my-app, state: absent, virtualenv: /srv/env}}
  - pip: {name: my-app, virtualenv: "", chdir: ""}
    vars: {ansible_python_interpreter: /srv/env/bin/python}
    alone: Ansible needs the packaging module in that Python
  - {pip: {name: my-app, state: absent, virtualenv: /srv/env}, alone: it undoes the last step}
  - pip: {name: my-app, state: absent, virtualenv: /srv/env, virtualenv_site_packages: true}
    expect: ok
    notes: does not match `virtualenv_site_packages`
    alone: the warning is ours
  - {pip: {name: my-app, virtualenv: /srv/env, extra_args: --target /srv/apart}, expect: once, alone: it saves time}
