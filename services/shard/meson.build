shard_sources = files('main.c', 'membership.c', 'shard.c', 'tables.c', 'watched.c')
