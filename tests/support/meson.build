# Helpers of the Python tests. The recorder is preloaded, so it comes before a sanitizer's runtime.
shared_module('disk_recorder', 'disk_recorder.c', name_prefix: '',
  dependencies: cc.find_library('dl', required: false), override_options: ['b_sanitize=none'])
executable('tally_driver', 'tally_driver.c', dependencies: common)
executable('ask_etcd', 'ask_etcd.c', dependencies: [common, service_libraries])
foreach version : ['1', '2']
  shared_module('fragile_plugin_' + version, 'fragile_plugin.c', name_prefix: '',
    c_args: '-DVERSION=' + version, include_directories: includes)
endforeach
shared_module('fickle_plugin', 'fickle_plugin.c', name_prefix: '', include_directories: includes)
shared_module('gate_plugin', 'gate_plugin.c', name_prefix: '', include_directories: includes)
foreach name : ['c_calls', 'c_client', 'c_tables', 'steady_client']
  executable(name, name + '.c', include_directories: '../../include', link_with: libgradbus)
endforeach
foreach name : ['read_edges', 'read_examples', 'read_input', 'read_table', 'rounds_driver']
  executable(name, name + '.c', dependencies: trainers)
endforeach
executable('counting_client', 'counting_client.c', dependencies: client)
