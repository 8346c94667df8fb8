# Meson builds a target in the folder that declares it, and the executables belong in build/bin.
programs = {
  'gradbus-merger': executable('gradbus-merger', merger_sources, dependencies: [common, http],
    include_directories: merger_page, install: true),
  'gradbus-shard': executable('gradbus-shard', shard_sources, dependencies: [matrix, http],
    install: true),
  'gradbus-worker': executable('gradbus-worker', worker_sources,
    dependencies: [client, learn, http], install: true),
  'gradbus': executable('gradbus', cli_sources, dependencies: [client, learn, matrix],
    install: true),
}
