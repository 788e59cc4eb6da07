n: 5
s: Hello World
nothing: null
nums: [3, 1, 2, 3]
words: [pear, Apple, fig, apple]
d: {b: 2, a: 1, nested: {x: [1, 2], y: deep}}
vms:
  - {name: web1, id: 101, node: pve1, tags: [web, prod], net: {ip: 192.0.2.11}}
  - {name: db1, id: 103, node: pve2, tags: [db], net: {ip: 192.0.2.13}, backup: true}
  - {name: web2, id: 102, node: pve1, tags: [], net: {ip: 192.0.2.12}}
indirect: "{{ nums }}"
broken: "{{ nope }}"
partly: {good: 1, bad: "{{ nope }}"}
selfish: {base: /srv, data: "{{ selfish.base }}/data"}
ping: "{{ pong }}"
pong: "{{ ping }}"
sparse: {keep: 1, drop: "{{ omit }}"}
untrusted: !unsafe "{{ 1 + 1 }}"
lines: "one\ntwo\n\nfour\n"
tabbed: "a\tb"
long: The quick brown fox jumps over the lazy dog and keeps on running through the forest until it reaches a well-known river
done: {changed: true, failed: false}
b__ports: ["{{ 1 + 1 }}"]
a__ports: [1]
a__limits: {open: {soft: 1}, users: [ann]}
b__limits: {open: {soft: 2, hard: 3}, users: [bob]}
