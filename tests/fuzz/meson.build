no_checksums = files('no_checksums.c')
shared_module('no_checksums', no_checksums)

if not get_option('fuzz')
  subdir_done()
endif

# As archives, so that the linker leaves out each one's main.
services = declare_dependency(dependencies: [matrix, http], link_with: [
  static_library('merger', merger_sources, dependencies: [common, http],
    include_directories: merger_page),
  static_library('shard', shard_sources, dependencies: [matrix, http]),
], link_args: '-Wl,--wrap=gb_pages_alloc,--wrap=gb_pages_resize')
commands = declare_dependency(dependencies: [client, learn, matrix],
  link_with: static_library('commands', cli_sources, dependencies: [client, learn, matrix]))

# NAME.c, its other sources, and the part of the project that it tests.
fuzz_targets = {
  'checkpoint': [no_checksums, commands],
  'clicks': [[], learn],
  'csv': [[], learn],
  'edges': [[], learn],
  'idx': [[], learn],
  'keys': [[], common],
  'messages': ['cluster.c', services],
  'models': [[], commands],
  'storage': [['cluster.c', no_checksums], services],
  'text': [[], learn],
}
fuzzers = []
foreach name, needs : fuzz_targets
  fuzzers += executable(name, name + '.c', 'fuzz.c', needs[0], dependencies: needs[1],
    link_args: '-fsanitize=fuzzer')
endforeach
alias_target('fuzzers', fuzzers)
