# From a cloud image's URL to a template on every node, with only an API token on PVE 8.4 and later.
#
#   pvbook run playbooks/template.yml --sim -e image_checksum=sha512:HEX
#
# The checksum is in SHA512SUMS beside the image. Run it again at any time: it downloads nothing twice.
- name: Build a template
  hosts: localhost
  gather_facts: false
  vars:
    template_name: debian-13
    template_storage: local-lvm # on a shared storage, one template serves every node
    image_url: https://cloud.debian.org/images/cloud/trixie/latest/debian-13-genericcloud-amd64.qcow2
  tasks:
    - name: Build the template
      vm_template:
        name: "{{ template_name }}"
        url: "{{ image_url }}"
        checksum: "{{ image_checksum | mandatory('give -e image_checksum=sha512:HEX, from SHA512SUMS beside the image') }}"
        storage: "{{ template_storage }}"
        efi: true
        disk_size: 8G
        cores: 2
        net0: { bridge: vmbr0 }
        ipconfig0: { ip: dhcp }
      register: template

    - name: Show where it is
      debug:
        var: template.copies
