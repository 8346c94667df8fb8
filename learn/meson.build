learn_uses = [common, dependency('libxxhash'), dependency('zlib')]
learn = declare_dependency(
  dependencies: learn_uses,
  link_with: static_library('learn',
    'corpus.c',
    'corpus_prepare.c',
    'damping.c',
    'embed_batch.c',
    'input.c',
    'metrics.c',
    'neighbours.c',
    'npy.c',
    'safetensors.c',
    'sampler.c',
    'tokenizer.c',
    'vectors_read.c',
    'vectors_read_plain.c',
    'vectors_write.c',
    'vocabulary.c',
    'word2vec.c',
    'word2vec_batcher.c',
    # Without these, loops with a comparison stay scalar, and multiplies aren't fused with adds.
    c_args: ['-fno-trapping-math', '-ffp-contract=fast'],
    dependencies: learn_uses))
