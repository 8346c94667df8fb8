trainer_sources += files('batch.c', 'by_rows.c', 'damping.c', 'init_from.c', 'job.c', 'method.c',
  'name_files.c', 'name_tasks.c', 'names.c', 'neighbours.c',
  'output_guess.c', 'pacing.c', 'rate_shares.c', 'sampler.c', 'store.c',
  'tile_queue.c', 'tiles.c', 'train.c', 'word_scores.c', 'word_task.c')
