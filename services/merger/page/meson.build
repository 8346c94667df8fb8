# Each part becomes the bytes of a C array. That is done while configuring, so that the linters,
# which don't build, find them too.
foreach part : ['page.html', 'page.css', 'page.js']
  configure_file(input: part, output: part + '.inc', capture: true,
    command: ['sh', '-c', 'od -An -v -tu1 "$0" | sed "s/[0-9][0-9]*/&,/g"', '@INPUT@'])
endforeach
merger_page = include_directories('.')
