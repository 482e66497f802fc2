suites += {'bugs': files('bugs.c')}
