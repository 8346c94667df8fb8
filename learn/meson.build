learn_uses = [common, dependency('libxxhash'), dependency('zlib')]
learn = declare_dependency(
  dependencies: learn_uses,
  link_with: static_library('learn',
    'corpus.c',
    'corpus_prepare.c',
    'input.c',
    'neighbours.c',
    'safetensors.c',
    'tokenizer.c',
    'vectors_read.c',
    'vectors_read_plain.c',
    'vectors_write.c',
    'vocabulary.c',
    dependencies: learn_uses))
