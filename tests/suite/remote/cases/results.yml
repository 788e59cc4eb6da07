# Each assertion holds under Ansible and under pvbook.
- hosts: all
  gather_facts: false
  vars:
    here: "{{ playbook_dir }}"
  tasks:
    - {file: {path: "{{ here }}/d/e", state: directory, mode: "0755"}, register: made, diff: true}
    - {file: {path: "{{ here }}/d/e", mode: "0700"}, register: closed, diff: true}
    - {file: {path: "{{ here }}/d/e", mode: "0700"}, register: quiet}
    - {file: {path: "{{ here }}/d/f", state: touch}, register: touched, diff: true}
    - {file: {path: "{{ here }}/l", state: link, src: d/e}}
    - {file: {path: "{{ here }}/l", state: link, src: d/f}, register: turned, diff: true}
    - {file: {path: "{{ here }}/d", state: absent}, register: removed, diff: true}
    - {file: {path: "{{ here }}/n", state: touch, owner: no-such-user}, register: unowned, check_mode: true}
    - assert:
        that:
          - made.diff.before.state == 'absent' and made.diff.after.state == 'directory'
          - closed.diff.before.mode == '0755'
          - "closed.diff.after == {'path': here + '/d/e', 'mode': '0700'}"
          - quiet.diff is undefined and quiet.invocation is undefined
          - touched.diff.after.state == 'touch'
          - turned.diff.before.src == 'd/e' and turned.diff.after.src == 'd/f'
          - "removed.diff.before.path_content == {'directories': [here + '/d/e'], 'files': [here + '/d/f']}"
          - unowned is changed and 'no-such-user' in unowned.warnings[0]

    - {copy: {content: "a\n", dest: "{{ here }}/text", mode: "0644"}, register: copied, diff: true}
    - {copy: {content: "a\n", dest: "{{ here }}/text"}, register: same, diff: true}
    - {copy: {content: "b\0", dest: "{{ here }}/binary"}, register: binary, diff: true}
    - {copy: {content: "c", dest: "{{ here }}/binary"}, register: unasked}
    - {lineinfile: {path: "{{ here }}/text", line: b, mode: "0600"}, register: line, diff: true}
    - {blockinfile: {path: "{{ here }}/text", block: c, marker: "{mark}"}, register: marked}
    - {replace: {path: "{{ here }}/text", regexp: "(?s)BEGIN.*"}, register: replaced, diff: true}
    - {community.general.ini_file: {path: "{{ here }}/text", option: k, value: v}, register: ini, diff: true}
    - {known_hosts: {path: "{{ here }}/known", name: h, key: "h ssh-rsa AAAA"}, register: known, diff: true}
    - assert:
        that:
          - copied.diff[0].before == '' and copied.diff[0].after.splitlines() == ['a']
          - copied.diff[0].after_header == here + '/text'
          - same.diff.before == same.diff.after
          - binary.diff[0].src_binary == 1 and binary.diff[0].after is undefined
          - unasked.diff == []
          - line.diff[0].before.splitlines() == ['a'] and line.diff[0].after.splitlines() == ['a', 'b']
          - line.diff[1].before.mode == '0644' and line.diff[1].after.mode == '0600'
          - marked.diff[0].after == '' and marked.diff[0].before_header == here + '/text (content)'
          - "'BEGIN' in replaced.diff.before and 'BEGIN' not in replaced.diff.after"
          - "'k = v' in ini.diff.after"
          - "'ssh-rsa' in known.diff.after"

    - {stat: "dest={{ here }}/{{ item }} follow=yes", loop: [text, none], register: looked}
    - {copy: {content: "{{ item }}", dest: "{{ here }}/looped"}, loop: [x], register: wrote}
    - {uri: {url: "http://127.0.0.1:1", password: hunter22, creates: /}, loop: [1], register: asked}
    - assert:
        that:
          - looked.results | map(attribute='invocation.module_args.path') | map('basename') == ['text', 'none']
          - looked.results[0].invocation.module_args.follow is true
          - looked.results[0].invocation.module_args.get_checksum is true
          - wrote.results[0].invocation.module_args.dest == here + '/looped'
          - wrote.results[0].invocation.module_args.content | default('') != 'x'
          - asked.results[0].invocation.module_args.password == 'VALUE_SPECIFIED_IN_NO_LOG_PARAMETER'

    - shell: |
        cd {{ here }}; mkdir -p pack/z out; echo 1 >pack/z/b; echo 2 >pack/a; touch -d 2020-01-01 pack/a pack/z/b
        tar -C pack -cf p.tar z/b ./a; echo mine >out/a; head -c 300000 /dev/zero >large
    - {unarchive: {src: p.tar, dest: "{{ here }}/out", keep_newer: true}, register: newer}
    - {command: "cat {{ here }}/out/a {{ here }}/out/z/b", register: kept}
    - {unarchive: {src: p.tar, dest: "{{ here }}/out", list_files: true}, register: listed}
    - {unarchive: {src: p.tar, dest: "{{ here }}/out", list_files: true, exclude: [z/]}, register: chosen}
    - {shell: "cd {{ here }}; mkdir -p wide/a wide/m wide/z; touch wide/a/1 wide/m/2 wide/z/3 wide/b wide/n"}
    - {find: {paths: "{{ here }}/wide", recurse: true, limit: 2}, register: found}
    - {copy: {content: x, dest: "{{ here }}/preserved", mode: preserve}, register: preserved}
    - {copy: {src: large, dest: "{{ here }}/large2"}, register: large}
    - {get_url: {url: "file:{{ here }}/large", dest: "{{ here }}/large3"}, register: got}
    - assert:
        that:
          - newer is changed and kept.stdout_lines == ['mine', '1']
          - listed.files == ['z/b', './a']
          - chosen.files == ['./a']
          - found.files | map(attribute='path') | map('basename') | sort == ['b', 'n']
          - preserved.mode == '0600'
          - large.md5sum == got.md5sum and got.checksum_dest is none

    - shell: |
        cd {{ here }}; mkdir latin bare; printf 'caf\351\n' >latin/f; : >empty.tar; tar -cf none.tar -T /dev/null
        (echo first; seq 5000; printf '\351') >latin/late.log
        printf '{{ '{{' }} template_path }} {{ '{{' }} template_uid }} {{ '{{' }} template_mtime.year }}' >about.j2; touch -d 2020-06-01 about.j2; id -un
      register: user
    - {find: {paths: "{{ here }}/latin", patterns: f, contains: caf}, register: latin}
    - {find: {paths: "{{ here }}/latin", patterns: "*.log", contains: first}, register: late}
    - {template: {src: about.j2, dest: "{{ here }}/about"}}
    - {unarchive: {src: p.tar, dest: bare}, register: relative}
    - {unarchive: {src: p.tar, dest: "{{ here }}/bare"}, register: again}
    - ignore_errors: true
      block:
        - {unarchive: {src: empty.tar, dest: "{{ here }}/bare"}, register: empty}
        - {unarchive: {src: none.tar, dest: "{{ here }}/bare"}, register: memberless}
        - {file: {path: "{{ here }}/about", mode: ao=r}, register: mixed}
        - {file: {path: "{{ here }}/about", owner: no-such-user}, register: unknown}
        - {copy: {content: x, dest: "{{ here }}/v", validate: "sh -c 'echo out; echo err >&2; exit 10' %s"}, register: invalid}
        - {assemble: {src: "{{ here }}/no", dest: "{{ here }}/whole"}, check_mode: true, register: partless}
    - assert:
        that:
          - latin.matched == 0 and latin.skipped_paths | list == [here + '/latin']
          - late.matched == 1 and late.skipped_paths == {}
          - lookup('file', 'about') == 'about.j2 ' + user.stdout + ' 2020'
          - lookup('template', 'about.j2') == lookup('file', 'about')
          - "'absolute path' in relative.warnings[0]"
          - relative.extract_results.rc == 0 and relative.extract_results.cmd[0].endswith('tar')
          - again.extract_results is undefined
          - got.src is string
          - empty is failed and memberless is failed and mixed is failed and partless is failed
          - unknown is failed and unknown.path == here + '/about' and unknown.state == 'file'
          - invalid.exit_status == 10 and invalid.stdout_lines == ['out'] and invalid.stderr_lines == ['err']

    - {copy: {dest: "{{ here }}/dict.j2", content: !unsafe "{% set n = 2 %}\n{{ {'a': [n, given]} }}\n"}}
    - {copy: {dest: "{{ here }}/list.j2", content: !unsafe "{{ [1, 2] | map('string') }}\n"}}
    - assert:
        that:
          - "lookup('template', 'dict.j2', template_vars={'given': 3}) == {'a': [2, 3]}"
          - lookup('template', 'list.j2') == ['1', '2']
