judge_sources = files('assembly.c', 'ledger.c', 'measure.c', 'rules.c')
