l_group_web: group_vars/web
l_inventory_host: group_vars/web
