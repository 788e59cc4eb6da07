#cloud-config
# Runs at each VM's first boot. The guest agent is how pvbook learns the VM's address and SSH host key.
package_update: true
packages:
  - qemu-guest-agent
runcmd:
  - [systemctl, enable, --now, qemu-guest-agent]
