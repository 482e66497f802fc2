subdir('batch')

suites += {
  'cli': [
    files('bad_input.c', 'files.c', 'pipes.c', 'replay.c', 'running.c', 'spelling.c'),
    faulty_built,
  ],
}
