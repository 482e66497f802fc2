history_sources = files('runs.c')
