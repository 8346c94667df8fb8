trainer_sources += files('batch.c', 'conclude.c', 'example_file.c', 'key_set.c', 'log.c', 'model.c',
  'prepare.c', 'recipe.c', 'scaling.c', 'schedule.c', 'score.c', 'tally.c', 'train.c', 'trainer.c',
  'trial.c', 'value_tally.c')
