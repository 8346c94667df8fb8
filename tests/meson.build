executable('c_client', 'c_client.c', include_directories: '../include', link_with: libgradbus)
executable('read_table', 'read_table.c', '../cli/tabular.c', dependencies: learn)
subdir('storage')
subdir('unit')
