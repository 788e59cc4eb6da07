# The VMs that should exist. Add a host here, run the playbook again, and it is made.
# Take one out, and every plan lists its VM as an orphan until a run with `--prune` destroys it.
#
# The connection comes from PVE_URL, PVE_TOKEN and, for a self-signed certificate, PVE_FINGERPRINT.
# Cloud-init data goes over SSH, as root at each node's cluster address, unless a host here has the node's name.
# Without SSH it goes through the API, in an ISO. `pvbook doctor` checks the connection and SSH.
fleet:
  vars:
    # The VMs record this name. No other inventory on the cluster may use it.
    pve_fleet: @FLEET@
    # Templates: @TEMPLATES@
    vm_template: @TEMPLATE@
    # Clones are linked to the template. Name a storage to make full copies there.
    # Storages for disks: @STORAGES@
    # vm_storage: @STORAGE@
    vm_cores: 2
    vm_memory: 2048
    vm_disk_size: @DISK_SIZE@
    vm_user: admin
    ansible_user: "{{ vm_user }}"
    # Public keys that may log in as that user.
    @SSH_KEYS@
  # `pve_node` is where a VM is first placed; it is found later wherever it has moved.
  # Nodes: @NODES@
  hosts:
@HOSTS@
