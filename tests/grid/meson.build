suites += {
  'grid': files(
    
    'optimizer.c',
    'pipeline.c',
    'reuse.c',
    'transformer.c',
  ),
}
