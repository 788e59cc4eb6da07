l_role: role vars
l_block: role vars
