shard_sources = files('main.c', 'membership.c', 'shard.c', 'watched.c')
