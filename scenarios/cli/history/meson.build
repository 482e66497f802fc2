history_sources = files('commands.c', 'compare.c', 'replay.c', 'runs.c')
