trainer_sources += files('exchanger.c', 'round_keys.c', 'rounds.c', 'row_coding.c')
