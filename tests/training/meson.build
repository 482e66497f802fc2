suites += {
  'training': files(
    'costs.c', 'ddp.c', 'equivalence.c', 'fsdp.c', 'models.c', 'optim_wrapper.c',
  ),
}
