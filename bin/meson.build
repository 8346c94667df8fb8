# Meson builds a target in the folder that declares it, and the executables belong in build/bin.
executable('gradbus-merger', merger_sources, dependencies: common, install: true)
executable('gradbus-shard', shard_sources, dependencies: matrix, install: true)
