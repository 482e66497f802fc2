ops_public = include_directories('include')
ops_core = include_directories('core', 'kernels', 'math', 'nn')
ops_dependencies = [threads, math, xxhash, jansson, openblas]

# Written once and compiled for both compute types.
typed_kernels = files(
  'kernels/conv.c', 'kernels/elementwise.c', 'kernels/gemm.c', 'kernels/transformer_kernels.c',
  'kernels/update.c',
)
kernels_f64 = static_library(
  'kernels-f64',
  typed_kernels,
  c_args: '-DRSI_REAL_IS_F64',
  include_directories: sim_support,
  dependencies: ops_dependencies,
  gnu_symbol_visibility: 'hidden',
)

ops = static_library(
  'ops',
  typed_kernels,
  files(
    'kernels/random.c', 'kernels/residual.c', 'kernels/totals.c',
    'core/backward.c', 'core/context.c', 'core/graph.c', 'core/init.c', 'core/map.c',
    'core/placement.c', 'core/safetensors.c', 'core/storage.c', 'core/tensor.c',
    'math/convolution.c', 'math/lookup.c', 'math/matmul.c', 'math/pointwise.c', 'math/reduction.c',
    'math/shape.c', 'math/transformer.c',
    'nn/clip.c', 'nn/ema.c', 'nn/layers.c', 'nn/model.c', 'nn/module.c', 'nn/optim.c',
    'nn/optim_wrapper.c',
    'parallel/buckets.c', 'parallel/collective.c', 'parallel/ddp.c', 'parallel/depth_parallel.c',
    'parallel/exchange.c', 'parallel/fsdp.c', 'parallel/grid_optim.c', 'parallel/layout.c',
    'parallel/mappings.c', 'parallel/overlap.c', 'parallel/pipeline.c', 'parallel/quantize.c',
    'parallel/redistribute.c', 'parallel/replicas.c', 'parallel/schedule.c',
    'parallel/sharded_view.c', 'parallel/tensor_parallel.c', 'parallel/vocab_parallel.c',
  ),
  objects: kernels_f64.extract_all_objects(recursive: false),
  include_directories: [sim_support, ops_public, ops_core],
  dependencies: ops_dependencies,
  gnu_symbol_visibility: 'hidden',
)
