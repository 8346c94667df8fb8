executable('c_client', 'c_client.c', include_directories: '../include', link_with: libgradbus)
subdir('storage')
subdir('unit')
