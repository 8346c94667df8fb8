executable('table_driver', 'table_driver.c', include_directories: '../include',
  link_with: libgradbus)
executable('table_driver_unreserved', 'table_driver.c', 'unreserved.c', dependencies: client)
executable('parse', 'parse.c', dependencies: trainers)
executable('wire_driver', 'wire_driver.c', include_directories: '../include',
  link_with: libgradbus, dependencies: [zmq, threads])
executable('bare_zmq_server', 'bare_zmq_server.c', dependencies: zmq)
executable('slow_switch', 'slow_switch.c')
