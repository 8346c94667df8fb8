common_uses = [protocol, threads]
common = declare_dependency(
  dependencies: common_uses,
  link_with: static_library('common',
    'clock.c',
    'cpu.c',
    'file.c',
    'log.c',
    'options.c',
    dependencies: common_uses))
