# Five containers over three nodes. The names of nodes and storages are the simulator's.
# For a real cluster, change them and set PVE_URL, PVE_TOKEN and PVE_FINGERPRINT (docs/first-rollout.md).
containers:
  vars:
    pve_fleet: containers
    # `pveam available` on a node lists the current archives.
    ct_archive_url: http://download.proxmox.com/images/system/debian-12-standard_12.7-1_amd64.tar.zst
    ct_archive_storage: local
    ct_storage: local-lvm
    ct_network: { bridge: vmbr0, ip: dhcp }
    # ct_ssh_keys: "{{ lookup('file', '~/.ssh/id_ed25519.pub') }}"
  children:
    cache:
      vars:
        pve_node: auto # spread over the nodes
        pve_spread: cache
        ct_cores: 2
        ct_memory: 2048
        ct_disk: 8G
        ct_data: { size: 20G, mp: /var/cache/app }
      hosts:
        cache1: { pve_vmid: 301 }
        cache2: { pve_vmid: 302 }
        cache3: { pve_vmid: 303 }
    dns:
      vars:
        ct_cores: 1
        ct_memory: 512
        ct_disk: 4G
      hosts:
        dns1: { pve_vmid: 311, pve_node: pve1, ct_network: { bridge: vmbr0, ip: 192.0.2.53/24, gw: 192.0.2.1 } }
        dns2: { pve_vmid: 312, pve_node: pve2, ct_network: { bridge: vmbr0, ip: 192.0.2.54/24, gw: 192.0.2.1 } }
