cmocka = dependency('cmocka', required: false, disabler: true)

# test_NAME.c, and the part of the project that it tests.
unit_tests = {
  'corpus': learn,
  'json': common,
  'layout': protocol,
  'store': common,
  'store_faults': common,
  'stream_file': common,
}
foreach name, tested : unit_tests
  test(name, executable('test_' + name, 'test_@0@.c'.format(name), dependencies: [tested, cmocka]),
    timeout: 120)
endforeach
