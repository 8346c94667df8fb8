# The module that reads Parquet. It uses the Arrow that scripts/arrow fetched, which is installed
# beside it, or else the system's. formats/arrow/load.c knows both of the module's places.
if get_option('arrow').disabled() or get_option('fuzz')
  subdir_done()
endif

fs = import('fs')
module_dir = get_option('bindir') / '../lib/gradbus'
fetched = get_option('arrow_dir')
if fetched == ''
  fetched = meson.project_source_root() / '.arrow' / host_machine.cpu_family()
endif

if not add_languages('cpp', native: false, required: get_option('arrow'))
  warning('Parquet files will be refused: there is no C++ compiler')
  subdir_done()
elif fs.exists(fetched / 'files')
  libraries = []
  foreach name : fs.read(fetched / 'files').split()
    install_data(fetched / name, install_dir: module_dir, install_tag: 'arrow')
    libraries += name.startswith('lib') ? fetched / name : []
  endforeach
  arrow = declare_dependency(compile_args: ['-isystem', fetched / 'include'], link_args: libraries)
else
  arrow = dependency('parquet', version: '>= 27', include_type: 'system',
    required: get_option('arrow'))
  if not arrow.found()
    warning('Parquet files will be refused: Apache Arrow is missing. scripts/arrow fetches it.')
    subdir_done()
  endif
endif

shared_module('gradbus-arrow', 'module.cc', name_prefix: '',
  cpp_args: ['-DGB_VERSION="@0@"'.format(meson.project_version()), '-DNDEBUG',
    '-Wno-missing-field-initializers'],
  # The work is done in the libraries, and optimizing this file further takes long.
  override_options: ['cpp_std=c++2a', 'optimization=1', 'debug=false'],
  gnu_symbol_visibility: 'inlineshidden',
  include_directories: includes, dependencies: arrow,
  build_rpath: fetched, install_rpath: '$ORIGIN', install: true, install_dir: module_dir,
  install_tag: 'arrow')
