executable('table_driver', 'table_driver.c', include_directories: '../include',
  link_with: libgradbus)
executable('click_reader', 'click_reader.c', dependencies: learn)
