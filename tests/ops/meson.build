suites += {
  'ops': files(
    'core/attachment.c', 'core/autograd.c', 'core/errors.c', 'core/generator.c',
    'core/freed_handles.c', 'core/lifetimes.c',
    'kernels/products.c',
    'math/attention.c', 'math/empty.c', 'math/indexing.c', 'math/math.c', 'math/transformer.c',
    'nn/fp8.c', 'nn/models.c', 'nn/modules.c', 'nn/optim_wrapper.c', 'nn/own_optim.c',
    'nn/recompute.c',
  ),
  'parallel': files(
    'parallel/comm/collective.c', 'parallel/comm/uneven.c',
    'parallel/context/context.c',
    'parallel/data/costs.c', 'parallel/data/ddp.c', 'parallel/data/equivalence.c',
    'parallel/data/fsdp.c', 'parallel/data/grid_optim.c', 'parallel/data/lifetimes.c',
    'parallel/data/reuse.c',
    'parallel/dtensor/layouts.c', 'parallel/dtensor/views.c',
    'parallel/expert/experts.c',
    'parallel/pipeline/pipeline.c',
    'parallel/tensor/depth_parallel.c', 'parallel/tensor/linear.c',
    'parallel/tensor/vocab_parallel.c',
  ),
}

# A sanitizer can have neither a limit on its address space nor a library loaded before it.
if not sanitized
  like_openmp = shared_module(
    'like-openmp',
    files('math/like_openmp.c'),
    dependencies: [openblas, cc.find_library('dl', required: false)],
  )
  test('blas', find_program('math/blas.sh'), args: [ranksim, like_openmp], suite: 'ulimit', timeout: 900)
endif
