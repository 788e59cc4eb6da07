colour: "ff0000 on {{ inventory_hostname }}"
