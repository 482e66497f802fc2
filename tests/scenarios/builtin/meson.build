suites += {
  'builtin': files(
    'data_parallel_model_wrapper.c', 'llama.c', 'optimizer_gpt.c', 'view_matmul_linear.c',
  ),
}
