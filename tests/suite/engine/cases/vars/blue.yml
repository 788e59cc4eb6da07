colour: "0000ff on {{ inventory_hostname }}"
