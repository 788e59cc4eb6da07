prepare: |
  git config --global user.name t; git config --global user.email t@example.com
  export GIT_AUTHOR_DATE='2020-01-01T00:00:00Z' GIT_COMMITTER_DATE='2020-01-01T00:00:00Z'
  git init -q -b main /srv/repo; cd /srv/repo
  git commit -q --allow-empty -m 1; git tag -a -m one v1
  git checkout -q -b side; git commit -q --allow-empty -m side
  git checkout -q main; git commit -q --allow-empty -m 2
  git checkout -q -b next side; git commit -q --allow-empty -m later; git checkout -q main
snapshot: |
  PATH=$PATH:/usr/local/bin; cd /srv/work && git log -1 --format=%s && git symbolic-ref -q HEAD
fields: [before, after, remote_url_changed]
steps:
  - {git: {repo: /srv/repo, dest: /srv/work, version: side, refspec: "", reference: "", key_file: ""}, shows: side}
  # Without `version`, a checkout follows the branch that it is on.
  - {git: &work {repo: /srv/repo, dest: /srv/work}, expect: ok}
  - {first: git -C /srv/repo branch -f side next, git: *work, shows: "later\nrefs/heads/side"}
  - {git: {<<: *work, version: refs/tags/v1}, shows: "1\n"}
  - {git: {<<: *work, version: origin/next}, shows: "later\n"}
  - {git: *work, shows: "2\nrefs/heads/main"}
