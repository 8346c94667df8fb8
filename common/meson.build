common_uses = [dependency('yajl', include_type: 'system'), protocol, threads]
common = declare_dependency(
  dependencies: common_uses,
  link_with: static_library('common',
    'clock.c',
    'cpu.c',
    'decimal.c',
    'file.c',
    'json.c',
    'log.c',
    'options.c',
    dependencies: common_uses))
