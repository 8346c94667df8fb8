base = declare_dependency(
  include_directories: includes,
  dependencies: math,
  link_with: static_library('base',
    'clock.c',
    'decimal.c',
    'error.c',
    'list.c',
    'memory.c',
    'pace.c',
    'text.c',
    include_directories: includes,
    dependencies: math))
