prepare: |
  mkdir -p /srv/rpms /etc/yum.repos.d /etc/dnf/vars; cd /srv/rpms
  build() {
    printf 'Name: %s\nVersion: %s\nRelease: 1\nSummary: t\nLicense: MIT\nBuildArch: noarch\n%s\n%%description\n%%files\n' "$@" >/run/t.spec
    rpmbuild -bb --nodeps --define '_rpmdir /srv/rpms' --define '__spec_clean_cmd /bin/true' /run/t.spec
  }
  build lib 1.0 ''; build app 1.0 'Requires: lib'; build app 2.0 'Requires: lib'; build loose 1.0 ''
  createrepo_c .; rpm --initdb
  printf '[main]\nplugins=0\n' >/etc/dnf/dnf.conf; echo 9 >/etc/dnf/vars/releasever
  printf '[t]\nname=t\nbaseurl=file:///srv/rpms\ngpgcheck=0\n' >/etc/yum.repos.d/t.repo
snapshot: rpm -qa | sort
fields: [rc, ansible_facts/packages/app/0/version, ansible_facts/packages/app/0/release, ansible_facts/packages/app/0/arch]
steps:
  - {dnf: {use_backend: dnf4, name: app-1.0, disable_gpg_check: true}, shows: "app-1.0-1.noarch\nlib-1.0-1", says: "Installed: lib-1.0-1.noarch"}
  - {dnf: {use_backend: dnf4, name: app}, expect: ok}
  - {dnf: {use_backend: dnf4, name: nothing}, expect: failed}
  - {dnf: {use_backend: dnf4, name: "*", state: latest, disable_gpg_check: true}, says: "Removed: app-1.0-1.noarch"}
  - {dnf: {use_backend: dnf4, name: app-1.0, disable_gpg_check: true}, expect: ok}
  - {package_facts: {manager: rpm}, expect: ok, says: '"version":"2.0"'}
  - {dnf: {use_backend: dnf4, name: [app, nothing], state: absent}, shows: lib-1.0}
  - {dnf: {use_backend: dnf4, autoremove: true}}
  - {yum: {name: /srv/rpms/noarch/loose-1.0-1.noarch.rpm}, expect: failed, says: not signed, alone: it saves time}
  - {package: {name: /srv/rpms/noarch/loose-1.0-1.noarch.rpm, use: dnf, disable_gpg_check: true}, alone: it saves time}
  - first: rpm -i /srv/rpms/noarch/lib-1.0-1.noarch.rpm /srv/rpms/noarch/app-1.0-1.noarch.rpm
    dnf: {use_backend: dnf4, name: "ap*", state: latest, update_only: true, disable_gpg_check: true}
    shows: app-2.0
    alone: it saves time
  - {first: rpm -e loose, dnf: {use_backend: dnf4, name: loose, update_only: true}, expect: ok, alone: it saves time}
  - first: rpm -e app; rpm -i /srv/rpms/noarch/app-1.0-1.noarch.rpm
    dnf: {name: app >= 1.0, best: true, disable_gpg_check: true}
    expect: ok
    alone: it saves time
  - first: rpm -i /srv/rpms/noarch/loose-1.0-1.noarch.rpm; dnf -y mark remove loose
    dnf: {name: ["nothing,app"], autoremove: true}
    says: '"Removed: loose-1.0-1.noarch"]'
    alone: it saves time
  - {first: sed -i /gpgcheck/d /etc/yum.repos.d/t.repo, dnf: {name: loose}, expect: failed, says: GPG keys, alone: it saves time}
  - first: echo password=hunter22 >>/etc/yum.repos.d/t.repo
    dnf: {name: loose}
    expect: failed
    says: 'Problem repository: [t]"'
    alone: the message must end before the repository's settings
