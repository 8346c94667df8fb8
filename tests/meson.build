subdir('fuzz')
subdir('simulation')
subdir('support')

cmocka = dependency('cmocka', required: false)
if not cmocka.found()
  # Users can build without it, but a test run must not pass with these tests left out.
  test('unit tests', find_program('sh'), args: ['-c',
    'echo "The unit tests need cmocka. Install it, and run meson setup --reconfigure."; exit 1'])
  subdir_done()
endif

unit_tests = [
  'common/test_cgroup',
  'common/test_json',
  'common/test_site',
  'common/test_store',
  'common/test_store_faults',
  'common/test_stream_file',
  'engine/test_embed',
  'engine/test_index',
  'engine/test_kernels',
  'engine/test_optimizer',
  'engine/test_pages',
  'engine/test_psf',
  'engine/test_slice',
  'protocol/test_layout',
  'protocol/test_schema',
  'trainers/test_click',
  'trainers/test_corpus',
  'trainers/test_registry',
  'trainers/test_sweep',
  'trainers/test_tallies',
  'trainers/test_tiles',
  'trainers/test_word2vec',
]
unit_main = static_library('unit_main', 'support/unit_main.c', dependencies: [common, cmocka])
merger_psf = static_library('merger_psf', merger_psf_sources, dependencies: common)
foreach path : unit_tests
  name = path.split('/test_')[1]
  test(name, executable('test_' + name, path + '.c', dependencies: [trainers, cmocka],
    link_with: [unit_main, merger_psf]),
    timeout: 120,
    depends: example_plugin,
    env: {'EXAMPLE_PLUGIN': example_plugin.full_path()})
endforeach
