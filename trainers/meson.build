# Each is a folder that defines `const trainer NAME_trainer`; see trainer.h.
kinds = ['word2vec', 'line', 'mlp', 'logistic', 'fm']

trainer_sources = files('block_cache.c', 'input_notes.c', 'input_part.c', 'input_sources.c',
  'job_input.c', 'shard_store.c', 'job_buckets.c', 'stage.c', 'stage_runner.c')
trainer_sources += files('folder_store.c', 'histogram.c', 'job_files.c', 'job_folder.c', 'job_series.c',
  'job_tables.c', 'merges.c', 'metrics.c', 'predictor.c', 'registry.c', 'scaler.c', 'show_input.c', 'trainer.c')
foreach folder : kinds + ['click', 'embedding', 'rounds', 'stream']
  subdir(folder)
endforeach
configure_file(output: 'kinds.h',
  configuration: {'EACH_KIND(X)': 'X(' + ') X('.join(kinds) + ')'})

# OpenBLAS is not among them: mlp/blas.c loads it.
trainers_uses = [client, engine, formats, cc.find_library('dl', required: false)]
trainers = declare_dependency(
  dependencies: trainers_uses,
  link_with: static_library('trainers', trainer_sources,
    # Without these, loops with a comparison stay scalar, and multiplies aren't fused with adds.
    c_args: ['-fno-trapping-math', '-ffp-contract=fast'],
    dependencies: trainers_uses))
