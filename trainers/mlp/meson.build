trainer_sources += files('backprop.c', 'blas.c', 'encoding.c', 'model.c',
  'network.c', 'plan.c', 'reader.c', 'runner.c', 'samples.c', 'score.c', 'shape.c', 'survey.c',
  'teacher.c', 'train.c', 'trainer.c', 'trial.c')
