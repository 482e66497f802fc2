suites += {
  'grid': files(
    
    'optimizer.c',
    'pipeline.c',
    'reuse.c',
    'scenarios.c',
    'transformer.c',
  ),
}
