trainer_sources += files(
  'batch.c', 'conclude.c', 'descent.c', 'distinct.c', 'example_reader.c', 'example_writer.c',
  'excerpt.c', 'half_rows.c', 'history.c', 'key_set.c', 'key_sorter.c', 'log.c', 'model.c',
  'model_file.c', 'named.c', 'prepare.c', 'ranking.c', 'recipe.c', 'recommend.c',
  'recommend_answers.c', 'recommend_candidates.c', 'remember.c', 'remember_part.c', 'save.c',
  'scaling.c', 'schedule.c', 'score.c', 'seen_pairs.c', 'shard_scorer.c', 'shortlist.c', 'tally.c',
  'train.c', 'trainer.c', 'trial.c', 'trials.c', 'value_list.c', 'value_tally.c',
)
