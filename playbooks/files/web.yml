#cloud-config
# Vendor data adds to what PVE generates, so `ciuser`, `sshkeys` and the hostname still apply.
packages:
  - qemu-guest-agent
  - nginx
runcmd:
  - [systemctl, enable, --now, qemu-guest-agent]
