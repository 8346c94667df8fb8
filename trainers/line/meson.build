trainer_sources += files('batcher.c', 'edge_drafts.c', 'edge_rounds.c',
  'edge_shuffle.c', 'graph.c', 'graph_prepare.c', 'line.c',
  'sweep.c', 'trainer.c')
