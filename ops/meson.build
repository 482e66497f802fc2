ops_public = include_directories('include')
ops_core = include_directories('core', 'kernels', 'math', 'nn')
ops_parallel = include_directories('parallel/comm', 'parallel/pipeline')
ops_dependencies = [threads, math, xxhash, openblas]

# Written once and compiled for both compute types.
typed_kernels = files(
  'kernels/attention_kernels.c', 'kernels/conv/conv.c', 'kernels/elementwise.c',
  'kernels/gemm.c', 'kernels/transformer_kernels.c', 'kernels/update.c',
)
kernels_f64 = static_library(
  'kernels-f64',
  typed_kernels,
  c_args: '-DRSI_REAL_IS_F64',
  include_directories: [sim_support, ops_core],
  dependencies: ops_dependencies,
  gnu_symbol_visibility: 'hidden',
)

ops = static_library(
  'ops',
  typed_kernels,
  files(
    'kernels/bf16/amx.c', 'kernels/bf16/avx512.c', 'kernels/bf16/bfmmla.c', 'kernels/bf16/tiles.c',
    'kernels/bf16/x86.c',
    'kernels/random.c', 'kernels/residual.c', 'kernels/totals.c',
    'core/attachment.c', 'core/backward.c', 'core/context.c', 'core/graph.c', 'core/init.c',
    'core/map.c', 'core/placement.c', 'core/scope.c', 'core/storage.c', 'core/tensor.c',
    'core/to_text.c',
    'math/attention.c', 'math/blas.c', 'math/convolution.c', 'math/gradcheck.c', 'math/indexing.c',
    'math/lookup.c', 'math/masks.c', 'math/matmul.c', 'math/operands.c', 'math/pointwise.c',
    'math/reduction.c', 'math/shape.c', 'math/sorting.c', 'math/transformer.c',
    'nn/clip.c', 'nn/dict.c', 'nn/ema.c', 'nn/fp8.c', 'nn/grad_sync.c', 'nn/layers.c',
    'nn/model.c', 'nn/module.c', 'nn/optim.c', 'nn/optim_wrapper.c', 'nn/own_optim.c',
    'nn/recompute.c',
    'parallel/comm/all_to_all.c', 'parallel/comm/collective.c', 'parallel/comm/exchange.c',
    'parallel/comm/mappings.c',
    'parallel/context/ring.c', 'parallel/context/ulysses.c',
    'parallel/data/buckets.c', 'parallel/data/ddp.c', 'parallel/data/fsdp.c',
    'parallel/data/fsdp_wrap.c', 'parallel/data/grid_axes.c', 'parallel/data/grid_marks.c',
    'parallel/data/grid_optim.c',
    'parallel/data/replicas.c', 'parallel/data/zero.c',
    'parallel/dtensor/layout.c', 'parallel/dtensor/redistribute.c',
    'parallel/dtensor/sharded_view.c',
    'parallel/expert/experts.c',
    'parallel/pipeline/chunks.c', 'parallel/pipeline/pipeline.c', 'parallel/pipeline/schedule.c',
    'parallel/tensor/collective_matmul.c', 'parallel/tensor/depth_parallel.c',
    'parallel/tensor/overlap.c', 'parallel/tensor/tensor_parallel.c',
    'parallel/tensor/vocab_parallel.c',
  ),
  objects: kernels_f64.extract_all_objects(recursive: false),
  include_directories: [sim_support, ops_public, ops_core, ops_parallel],
  dependencies: ops_dependencies,
  gnu_symbol_visibility: 'hidden',
)
