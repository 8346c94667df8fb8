sources_uses = [dependency('expat'), dependency('zlib')]
# It is loaded when it is first needed; see common/system/library.h.
sources_uses += [dependency('libarchive').partial_dependency(compile_args: true), libcurl_headers]
sources_files = files('contents.c', 'decompress.c', 'disk.c', 'download.c', 'fetch.c', 'file.c',
  'http.c', 'lines.c', 'members.c', 'pattern.c', 'remote.c', 's3.c', 's3_reply.c',
  'source.c', 'sources.c', 'stream.c', 'unpacker.c')
