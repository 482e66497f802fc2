batch_sources = files('batch.c', 'closing.c', 'commands.c', 'junit.c', 'suite.c', 'suite_cases.c')
