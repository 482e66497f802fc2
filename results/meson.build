results_headers = include_directories('judge', 'present', 'store')

results = static_library(
  'results',
  files(
    'judge/assembly.c', 'judge/ledger.c', 'judge/measure.c', 'judge/rules.c',
    'present/plot.c', 'present/summary.c', 'present/table.c',
    'store/database.c', 'store/schema.c', 'store/writer.c',
  ),
  include_directories: [sim_support, results_headers],
  dependencies: [math, xxhash, jansson, sqlite],
  gnu_symbol_visibility: 'hidden',
)
