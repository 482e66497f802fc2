executable(
  'limits',
  'limits.c',
  include_directories: sim_public,
  link_with: sim,
  dependencies: [threads, math, openblas],
)
