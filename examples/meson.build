example_plugin = shared_module('plugin', 'plugin.c', name_prefix: '',
  include_directories: include_directories('../include'))
executable('client', 'client.c', include_directories: '../include', link_with: libgradbus)
