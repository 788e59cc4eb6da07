all:
  hosts:
    web1: { pve_vmid: 101, pve_node: pve1 }
    web2: { pve_node: pve2 }
