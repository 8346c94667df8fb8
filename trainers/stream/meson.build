trainer_sources += files('design.c', 'feed.c', 'intake.c', 'learner.c', 'places.c', 'rolling.c',
  'sample.c', 'stream.c', 'tables.c')
