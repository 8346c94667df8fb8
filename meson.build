project('gradbus', 'c',
  version: run_command('sed', '-n', 's/^__version__ = "\\(.*\\)"$/\\1/p',
    'python/gradbus/_version.py', check: true).stdout().strip(),
  license: 'Apache-2.0',
  meson_version: '>= 0.60',
  default_options: ['c_std=c17', 'warning_level=2', 'optimization=3', 'debug=true'])

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE', '-DGB_VERSION="@0@"'.format(meson.project_version()),
  '-fvisibility=hidden', '-fno-math-errno', '-fopenmp-simd',
  '-Wshadow', '-Wstrict-prototypes', '-Wmissing-prototypes', '-Wformat=2', '-Wvla',
  '-Wno-missing-field-initializers',
  language: 'c')

if host_machine.endian() != 'little'
  error('gradbus sends and stores arrays as they lie in memory, so it needs a little-endian CPU')
endif

includes = include_directories('.', 'include')
math = cc.find_library('m')
threads = dependency('threads')
msgpack = dependency('msgpack-c', 'msgpack')
zmq = dependency('libzmq', include_type: 'system')

subdir('common/base')
subdir('protocol')
subdir('common')
subdir('client')
subdir('engine')
subdir('formats')
subdir('trainers')
subdir('supervisor')
subdir('backup')
subdir('jobs')
subdir('serve')
subdir('examples')
subdir('services/merger')
subdir('services/shard')
subdir('services/worker')
subdir('cli')
subdir('bin')
subdir('bench')
subdir('packaging')
subdir('tests')
