argument_specs:
  main:
    options:
      port_number: { type: int }
