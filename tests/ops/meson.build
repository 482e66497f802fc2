suites += {
  'ops': files(
    'autograd.c', 'collective.c', 'depth_parallel.c', 'errors.c', 'generator.c', 'lifetimes.c',
    'math.c', 'modules.c', 'products.c',  ),
}
