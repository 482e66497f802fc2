suites += {'run': files('run.c')}
