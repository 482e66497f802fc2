results_headers = include_directories('judge', 'present', 'store')

subdir('judge')

results = static_library(
  'results',
  judge_sources,
  files(
    'present/plot.c', 'present/summary.c', 'present/table.c',
    'store/database.c', 'store/schema.c', 'store/writer.c',
  ),
  include_directories: [sim_support, results_headers],
  dependencies: [math, xxhash, jansson, sqlite],
  gnu_symbol_visibility: 'hidden',
)
