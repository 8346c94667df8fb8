matrix_uses = [common]
matrix = declare_dependency(
  dependencies: matrix_uses,
  link_with: static_library('matrix',
    'dense.c',
    'functions.c',
    'pages.c',
    'psf.c',
    'slice.c',
    dependencies: matrix_uses))
