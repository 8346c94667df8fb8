protocol_uses = [msgpack, zmq, math]
protocol = declare_dependency(
  include_directories: includes,
  dependencies: protocol_uses,
  link_with: static_library('protocol',
    'array.c',
    'cells.c',
    'error.c',
    'layout.c',
    'memory.c',
    'message.c',
    'reader.c',
    'text.c',
    'wire.c',
    include_directories: includes,
    dependencies: protocol_uses))
