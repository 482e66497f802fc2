executable(
  'limits',
  'limits.c',
  include_directories: [sim_support, ops_core],
  link_with: [ops, sim],
  dependencies: [threads, math, openblas],
)
