# Helpers of the Python tests. The recorder is preloaded, so it comes before a sanitizer's runtime.
shared_module('disk_recorder', 'disk_recorder.c', name_prefix: '',
  dependencies: cc.find_library('dl', required: false), override_options: ['b_sanitize=none'])
executable('tally_driver', 'tally_driver.c', dependencies: common)
foreach version : ['1', '2']
  shared_module('fragile_plugin_' + version, 'fragile_plugin.c', name_prefix: '',
    c_args: '-DVERSION=' + version, include_directories: includes)
endforeach
executable('counting_client', 'counting_client.c', dependencies: client)
