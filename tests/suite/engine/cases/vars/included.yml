l_included: include_vars
l_set: include_vars
