judge_sources = files('assembly.c', 'ledger.c', 'measure.c', 'pattern.c', 'referee.c', 'rules.c', 'unsure.c')
