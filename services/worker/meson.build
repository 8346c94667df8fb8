worker_sources = files(
  'heartbeat.c',
  'lag.c',
  'main.c',
  'unsynced.c',
  'work_dirs.c',
  'worker.c')
