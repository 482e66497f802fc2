batch_sources = files('commands.c', 'suite_cases.c')
