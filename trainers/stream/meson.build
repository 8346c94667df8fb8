trainer_sources += files('design.c', 'feed.c', 'file.c', 'intake.c', 'learner.c', 'lineage.c',
  'parse.c', 'places.c', 'rolling.c', 'sample.c', 'stream.c', 'tables.c')
