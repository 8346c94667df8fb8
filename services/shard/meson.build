shard_sources = files('main.c', 'membership.c', 'memory.c', 'shard.c', 'tables.c', 'watched.c')
