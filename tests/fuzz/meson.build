no_checksums = files('no_checksums.c')
shared_module('no_checksums', no_checksums)

# NAME.c is a target, with these other sources.
fuzz_targets = {
  'checkpoint': no_checksums,
  'chunks': [],
  'clicks': [],
  'csv': [],
  'cursor': [],
  'edges': [],
  'etcd': [],
  'idx': [],
  'keys': [],
  'messages': 'cluster.c',
  'models': [],
  'parcels': [],
  'requests': [],
  'sources': [],
  'storage': ['cluster.c', no_checksums],
  'text': [],
}

if not get_option('fuzz')
  # Never built, but it tells the linters how these files are compiled.
  sources = ['cluster.c', 'fuzz.c']
  foreach name, _ : fuzz_targets
    sources += name + '.c'
  endforeach
  static_library('fuzz', sources, dependencies: jobs, build_by_default: false)
  subdir_done()
endif

# As archives, so that the linker leaves out each one's main.
services = declare_dependency(dependencies: [engine, service_libraries], link_with: [
  static_library('merger', merger_sources, dependencies: [common, service_libraries],
    include_directories: merger_page),
  static_library('shard', shard_sources, dependencies: [engine, service_libraries]),
], link_args: '-Wl,--wrap=gb_pages_alloc,--wrap=gb_pages_resize')
commands = declare_dependency(dependencies: [jobs, serve],
  link_with: static_library('commands', cli_sources, dependencies: [jobs, serve]))

fuzzers = []
foreach name, others : fuzz_targets
  fuzzers += executable(name, name + '.c', 'fuzz.c', others, link_args: '-fsanitize=fuzzer',
    dependencies: name in ['etcd', 'messages', 'storage'] ? services : commands)
endforeach
alias_target('fuzzers', fuzzers)
