- hosts: all
  gather_facts: false
  vars_files: [vault.yml]
  tasks:
    - pve_pool: { name: web }
    - vm_clone:
        template: debian-12
        pool: web
        description: Web tier
        ciuser: admin
        cipassword: "{{ admin_password }}"
        sshkeys: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl admin@example.com
        ipconfig0: { ip: dhcp }
    - disk_resize: { disk: scsi0, size: 10G }
    - when: inventory_hostname == 'web1'
      block:
        - snippet_upload: { storage: local, all_nodes: true, filename: web.yml, content: "#cloud-config\npackages: [nginx]\n" }
        - vm_config: { cicustom: { vendor: "local:snippets/web.yml" } }
        - cloudinit_regen:
    - cloudinit_iso: { storage: local, vendor_data: "#cloud-config\npackages: [nginx]\n" }
      when: inventory_hostname == 'web2'
    - vm_power: { state: started }
    - vm_power: { state: rebooted, only_if_needed: true }
    - vm_snapshot: { snapshot: first }
    - ct_config: { vmid: 200, name: proxy, description: "{{ inline_secret | length }} letters" }
