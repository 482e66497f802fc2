suites += {
  'grid': files(
    '../layers/calls.c',
    'optimizer.c',
    'pipeline.c',
    'reuse.c',
    'scenarios.c',
    'transformer.c',
  ),
}
