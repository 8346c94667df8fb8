serve_uses = [supervisor, trainers, microhttpd]
serve = declare_dependency(
  dependencies: serve_uses,
  link_with: static_library('serve',
    'json_answer.c',
    dependencies: serve_uses))
