worker_sources = files('embedding.c', 'heartbeat.c', 'main.c', 'merges.c', 'word2vec.c', 'worker.c')
