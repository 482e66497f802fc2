results_headers = include_directories('records', 'judge', 'present', 'store')

subdir('judge')
subdir('present/page')

results = static_library(
  'results',
  judge_sources,
  files(
    'records/json_text.c', 'records/safetensors.c',
    'present/comparison.c', 'present/comparison_text.c', 'present/plot.c', 'present/report.c',
    'present/summary.c', 'present/table.c', 'present/timeline.c',
    'store/database.c', 'store/merge.c', 'store/schema.c', 'store/writer.c',
  ),
  include_directories: [sim_support, results_headers, page_headers],
  dependencies: [math, xxhash, jansson, sqlite],
  gnu_symbol_visibility: 'hidden',
)
