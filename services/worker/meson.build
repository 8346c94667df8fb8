worker_sources = files('embedding.c', 'heartbeat.c', 'main.c', 'word2vec.c', 'worker.c')
