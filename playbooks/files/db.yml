#cloud-config
packages:
  - qemu-guest-agent
  - postgresql
runcmd:
  - [systemctl, enable, --now, qemu-guest-agent]
