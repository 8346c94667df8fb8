xxhash = dependency('libxxhash', include_type: 'system')
if cc.has_function('XXH3_64bits_withSeed_dispatch', dependencies: xxhash) and cc.has_header(
  'xxh_x86dispatch.h', dependencies: xxhash)
  xxhash = declare_dependency(dependencies: xxhash, compile_args: '-DGB_HAVE_XXH_DISPATCH')
endif

microhttpd = dependency('libmicrohttpd', version: '>= 0.9.71', include_type: 'system')

# The client library does without these, and the command line without czmq. Of czmq the services
# use messages, options and containers. Its sockets and actors would take over SIGINT and SIGTERM.
service_libraries = declare_dependency(dependencies: [
  dependency('libczmq', version: '>= 4.2', include_type: 'system'),
  microhttpd])

# It is loaded when it is first needed; see system/library.h.
libcurl_headers = dependency('libcurl', version: '>= 7.75').partial_dependency(compile_args: true)

common_uses = [xxhash, dependency('yajl', include_type: 'system'), protocol, threads,
  cc.find_library('dl', required: false)]
common = declare_dependency(
  dependencies: common_uses,
  link_with: static_library('common',
    'etcd/authority.c',
    'etcd/gateway.c',
    'etcd/member.c',
    'etcd/messages.c',
    'etcd/options.c',
    'monitor/address.c',
    'monitor/exposition.c',
    'monitor/http.c',
    'monitor/load.c',
    'monitor/monitor.c',
    'monitor/site.c',
    'monitor/tally.c',
    'net/attempt.c',
    'net/connector.c',
    'net/endpoint.c',
    'net/endpoint_list.c',
    'net/finder.c',
    'net/greeting.c',
    'net/keys.c',
    'net/link.c',
    'net/listeners.c',
    'net/lookup.c',
    'net/peer.c',
    'net/socket_events.c',
    'server/dispatch.c',
    'server/gate.c',
    'server/held_effects.c',
    'server/keyring.c',
    'server/outbox.c',
    'server/replies.c',
    'server/server.c',
    'server/serving.c',
    'server/sessions.c',
    'server/traffic.c',
    'server/views.c',
    'storage/checkpoint_format.c',
    'storage/crash_notes.c',
    'storage/data_dir.c',
    'storage/frame.c',
    'storage/frame_reader.c',
    'storage/journal.c',
    'storage/replay.c',
    'storage/saver.c',
    'storage/snapshot.c',
    'storage/startup.c',
    'storage/store.c',
    'storage/stream_file.c',
    'storage/syncer.c',
    'storage/torn_tail.c',
    'system/capacity.c',
    'system/cgroup.c',
    'system/child.c',
    'system/cpu.c',
    'system/file.c',
    'system/huge_pages.c',
    'system/json.c',
    'system/libcurl.c',
    'system/library.c',
    'system/log.c',
    'system/options.c',
    'system/output.c',
    'system/process.c',
    'system/threads.c',
    dependencies: [common_uses, libcurl_headers,
      service_libraries.partial_dependency(compile_args: true, includes: true)]))
