port_number: 80
