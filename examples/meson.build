example_plugin = shared_module('plugin', 'plugin.c', name_prefix: '',
  include_directories: include_directories('../include'))
