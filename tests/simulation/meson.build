# Neither program is built by default; scripts/simulate and the tests ask for them.
# The simulator stands in for these, wherever the code under test calls them.
faked = '''
  clock_gettime time usleep getrandom getentropy gb_machine_id gb_log gb_stop_signal sigaction
  pthread_create pthread_join pthread_tryjoin_np pthread_detach sem_wait sem_post
  gb_tune_allocator gb_fork_writer _exit kill waitpid
  open64 fopen64 close mkdir unlink rename gb_remove_tree scandir64 stat64 lstat64 fstat64 access
  statvfs64 flock posix_fadvise64 pread64 pwrite64 pwritev64 ftruncate64 fsync fdatasync
  eventfd eventfd_read eventfd_write
  zmq_ctx_new zmq_ctx_term zmq_close zmq_setsockopt zmq_getsockopt zmq_poll
  zmq_send zmq_msg_send zmq_msg_recv zmq_msg_more
  gb_attempt_new gb_attempt_destroy gb_attempt_advance gb_attempt_poll_item gb_attempt_take
  gb_gate_new gb_gate_destroy gb_gate_listen gb_gate_start gb_gate_dialer gb_gate_traffic
  gb_gate_access
  gb_etcd_open gb_copy_id_get gb_registry_advance gb_registry_propose
  gb_psf_table_new gb_psf_table_destroy gb_psf_table_signatures
  shard_is_long gb_pace
'''.split()

simulator = static_library('simulator',
  'bugs.c',
  'cluster.c',
  'etcd.c',
  'faults.c',
  'functions.c',
  'groups.c',
  'ledger.c',
  'main.c',
  'names.c',
  'objects.c',
  'operator.c',
  'run.c',
  'scenario.c',
  'system/coroutine.c',
  'system/disk.c',
  'system/files.c',
  'system/kernel.c',
  'system/network.c',
  'system/pauses.c',
  'system/processes.c',
  'system/sockets.c',
  'workload.c',
  dependencies: client, override_options: ['optimization=2'], build_by_default: false)

# The very objects of the real programs, but for the name of each `main`.
simulated = []
foreach name : ['merger', 'shard']
  simulated += static_library('simulated_' + name + '_main', '../../services' / name / 'main.c',
    c_args: ['-Dmain=' + name + '_main', '-Wno-missing-prototypes'],
    dependencies: [engine, service_libraries], build_by_default: false)
endforeach
simulated += static_library('simulated_services', build_by_default: false, objects: [
  programs['gradbus-merger'].extract_all_objects(recursive: false),
  programs['gradbus-shard'].extract_all_objects(recursive: false)])

globals = meson.current_source_dir() / 'system/globals.ld'
simulation = declare_dependency(link_whole: simulator, link_with: simulated,
  dependencies: [client, engine, service_libraries],
  link_args: ['-Wl,--wrap=' + ',--wrap='.join(faked), '-Wl,-z,now', '-Wl,-T,' + globals])

executable('simulate', 'no_bugs.c', dependencies: simulation, link_depends: globals,
  build_by_default: false)

# The same with bugs. Its copies of the source come before the archives that have the originals.
planted_names = ['bug_names.c']
foreach path : run_command('sed', '-n', 's/^file = "\\(.*\\)"$/\\1/p', files('bugs.toml'),
    check: true).stdout().split()
  if path.replace('/', '-') not in planted_names
    planted_names += path.replace('/', '-')
  endif
endforeach
planted = custom_target('planted', output: planted_names, command: [files('plant.py'), '@OUTDIR@'],
  build_always_stale: true, build_by_default: false)
executable('simulate-planted', planted, dependencies: simulation, link_depends: globals,
  override_options: ['optimization=1'], build_by_default: false)
