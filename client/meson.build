client_parts = static_library('client', 'changes.c', 'channel.c', 'client.c', 'credits.c', 'mark.c', 'matrix.c', 'psf.c',
  'removal.c', 'reroute.c', 'reservation.c', 'table.c', 'table_calls.c', 'table_scan.c',
  dependencies: common)
client = declare_dependency(dependencies: common, link_with: client_parts)

# What users link. It exports only what client.h and table.h in include/gradbus/ declare.
libgradbus = shared_library('gradbus', link_whole: client_parts, dependencies: common,
  version: meson.project_version(), soversion: 1, install: true)
install_headers('../include/gradbus/client.h', '../include/gradbus/table.h',
  '../include/gradbus/types.h', subdir: 'gradbus')
