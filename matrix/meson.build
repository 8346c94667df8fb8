matrix_uses = [common, cc.find_library('dl', required: false)]
matrix = declare_dependency(
  dependencies: matrix_uses,
  link_with: static_library('matrix',
    'ages.c',
    'aggregates.c',
    'buckets.c',
    'dense.c',
    'elementwise.c',
    'embed.c',
    'embed_groups.c',
    'embed_kernels.c',
    'embed_reference.c',
    'export.c',
    'fills.c',
    'index.c',
    'initial.c',
    'kernels.c',
    'optimizer.c',
    'optimizer_psfs.c',
    'packer.c',
    'pages.c',
    'plugin.c',
    'psf.c',
    'row_batch.c',
    'rows.c',
    'sightings.c',
    'slice.c',
    'sparse.c',
    'table.c',
    'table_change.c',
    'table_read.c',
    'top.c',
    # Nothing reads the floating-point flags, and keeping them stops comparisons from vectorising.
    # Fusing a multiply with an add would make results depend on the CPU.
    c_args: ['-fno-trapping-math', '-ffp-contract=off'],
    dependencies: matrix_uses))

install_headers('../include/gradbus/plugin.h', subdir: 'gradbus')
