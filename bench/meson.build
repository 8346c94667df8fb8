executable('table_driver', 'table_driver.c', include_directories: '../include',
  link_with: libgradbus)
executable('parse', 'parse.c', dependencies: learn)
