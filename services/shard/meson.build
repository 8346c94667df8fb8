shard_sources = files('admission.c', 'authority.c', 'block_log.c', 'drift.c', 'job_files.c', 'handover.c', 'hold.c', 'holdings.c', 'labels.c', 'main.c', 'matrices.c', 'membership.c', 'growth.c',
  'reservations.c', 'saving.c', 'shard.c', 'tables.c', 'uses.c', 'metrics.c', 'move.c', 'shipping.c', 'exchange.c', 'changes.c')
