l_default: role default
l_inventory_group: role default
