# Meson builds a target in the folder that declares it, and the executables belong in build/bin.
executable('gradbus-merger', merger_sources, dependencies: [common, http],
  include_directories: merger_page, install: true)
executable('gradbus-shard', shard_sources, dependencies: [matrix, http], install: true)
executable('gradbus-worker', worker_sources, dependencies: [client, learn, http], install: true)
executable('gradbus', cli_sources, dependencies: [client, learn, matrix], install: true)
