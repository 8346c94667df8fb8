trainer_sources += files('backprop.c', 'blas.c', 'encoding.c', 'model.c',
  'network.c', 'plan.c', 'reader.c', 'rowwise.c', 'runner.c', 'sample_file.c', 'score.c', 'shape.c', 'survey.c',
  'storing.c', 'teacher.c', 'train.c', 'trainer.c', 'trial.c')
