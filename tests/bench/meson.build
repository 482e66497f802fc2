executable(
  'limits',
  'limits.c',
  include_directories: sim_support,
  link_with: sim,
  dependencies: [threads, math, openblas],
)
