l_vars_file: vars_files
l_role: vars_files
