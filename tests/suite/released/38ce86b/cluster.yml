format: 1
name: released
guests:
  - { vmid: 200, type: lxc, node: pve1, name: proxy }
