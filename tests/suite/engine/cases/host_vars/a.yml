l_host_file: host_vars
l_play: host_vars
