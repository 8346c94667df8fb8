# What `meson install` adds to the executables, the client library and its headers.

import('pkgconfig').generate(libgradbus,
  description: 'Client library of the gradbus parameter server')

datadir = get_option('datadir')
install_data('completion.zsh', rename: '_gradbus', install_dir: datadir / 'zsh/site-functions')

foreach name, program : programs
  # bash-completion looks for a file with the name of the command.
  install_data('completion.bash', rename: name,
    install_dir: datadir / 'bash-completion/completions')
  if meson.can_run_host_binaries()
    custom_target(output: name + '.1', capture: true,
      command: [find_program('python3'), files('manual.py'), program],
      install: true, install_dir: get_option('mandir') / 'man1')
  endif
endforeach
