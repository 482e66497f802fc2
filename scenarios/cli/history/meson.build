history_sources = files('commands.c', 'replay.c', 'runs.c')
