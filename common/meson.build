xxhash = dependency('libxxhash', include_type: 'system')
if cc.has_function('XXH3_64bits_withSeed_dispatch', dependencies: xxhash) and cc.has_header(
  'xxh_x86dispatch.h', dependencies: xxhash)
  xxhash = declare_dependency(dependencies: xxhash, compile_args: '-DGB_HAVE_XXH_DISPATCH')
endif

# Only the services link it, so the client library and the command line do without.
http = dependency('libmicrohttpd', version: '>= 0.9.71', include_type: 'system')

common_uses = [xxhash, dependency('yajl', include_type: 'system'), protocol, threads]
common = declare_dependency(
  dependencies: common_uses,
  link_with: static_library('common',
    'capacity.c',
    'checkpoint_format.c',
    'child.c',
    'clock.c',
    'cpu.c',
    'decimal.c',
    'dispatch.c',
    'endpoint.c',
    'file.c',
    'gate.c',
    'job_folder.c',
    'json.c',
    'keyring.c',
    'keys.c',
    'knock.c',
    'link.c',
    'list.c',
    'log.c',
    'monitor/address.c',
    'monitor/exposition.c',
    'monitor/http.c',
    'monitor/load.c',
    'monitor/monitor.c',
    'monitor/serving.c',
    'monitor/site.c',
    'monitor/tally.c',
    'options.c',
    'outbox.c',
    'output.c',
    'process.c',
    'replies.c',
    'server.c',
    'sessions.c',
    'socket_events.c',
    'storage/crash_notes.c',
    'storage/data_dir.c',
    'storage/frame.c',
    'storage/frame_reader.c',
    'storage/huge_pages.c',
    'storage/journal.c',
    'storage/replay.c',
    'storage/saver.c',
    'storage/snapshot.c',
    'storage/startup.c',
    'storage/store.c',
    'storage/stream_file.c',
    'storage/torn_tail.c',
    'traffic.c',
    'views.c',
    dependencies: [common_uses, http.partial_dependency(compile_args: true, includes: true)]))
