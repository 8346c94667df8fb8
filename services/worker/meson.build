worker_sources = files(
  'heartbeat.c',
  'lag.c',
  'main.c',
  'staging.c', 'unsynced.c',
  'work_dirs.c',
  'worker.c')
