trainer_sources += files('batcher.c', 'corpus.c', 'corpus_prepare.c', 'odds.c', 'trainer.c',
  'word2vec.c', 'word_rounds.c')
