suites += {
  'training': files(
    'costs.c', 'ddp.c', 'equivalence.c', 'fsdp.c', 'models.c', 'nets.c', 'optim_wrapper.c',
    'scenarios.c',
  ),
}
