# libarchive and libcurl are loaded when they are first needed; see library.h.
sources_uses = [dependency('zlib'), cc.find_library('dl', required: false),
  dependency('libarchive').partial_dependency(compile_args: true)]
sources_files = files('contents.c', 'decompress.c', 'disk.c', 'file.c', 'library.c', 'lines.c',
  'members.c', 'pattern.c', 'source.c', 'sources.c', 'stream.c', 'unpacker.c')
