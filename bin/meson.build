# Meson builds a target in the folder that declares it, and the executables belong in build/bin.
programs = {
  'gradbus-merger': executable('gradbus-merger', merger_sources, dependencies: [common, service_libraries],
    c_args: '-ffp-contract=off', # so that copies on unlike CPUs merge alike
    include_directories: merger_page, install: true),
  'gradbus-shard': executable('gradbus-shard', shard_sources, dependencies: [engine, service_libraries],
    install: true),
  'gradbus-worker': executable('gradbus-worker', worker_sources,
    dependencies: [trainers, service_libraries], install: true),
  'gradbus': executable('gradbus', cli_sources, dependencies: [jobs, serve],
    install: true),
}
