trainer_sources += files('batch.c', 'conclude.c', 'descent.c', 'example_file.c', 'key_set.c',
  'key_sorter.c', 'log.c', 'model.c', 'model_file.c', 'prepare.c', 'recipe.c', 'save.c', 'scaling.c',
  'schedule.c', 'score.c', 'tally.c', 'train.c', 'trainer.c', 'trial.c', 'trials.c', 'value_tally.c')
