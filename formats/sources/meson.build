sources_uses = [dependency('expat'), dependency('zlib'), cc.find_library('dl', required: false)]
# These are loaded when they are first needed; see library.h.
foreach library : [dependency('libarchive'), dependency('libcurl', version: '>= 7.75')]
  sources_uses += library.partial_dependency(compile_args: true)
endforeach
sources_files = files('contents.c', 'decompress.c', 'disk.c', 'download.c', 'fetch.c', 'file.c',
  'http.c', 'library.c', 'lines.c', 'members.c', 'pattern.c', 'remote.c', 's3.c', 's3_reply.c',
  'source.c', 'sources.c', 'stream.c', 'unpacker.c')
