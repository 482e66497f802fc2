# Each library sees only its own headers and those of the ones before it.
judge_headers = [sim_support, include_directories('records', 'judge')]
results_headers = [judge_headers, include_directories('store', 'present')]

subdir('present/page')

judge = static_library(
  'judge',
  files(
    'records/assembly.c', 'records/histories.c', 'records/json_text.c', 'records/measure.c',
    'records/named_tensor.c', 'records/rank_log.c', 'records/safetensors.c', 'records/projection.c',
    'records/update_survey.c',
    'judge/checks.c', 'judge/comparison.c', 'judge/free_weights.c', 'judge/judge.c',
    'judge/judging.c', 'judge/name_match.c', 'judge/noise.c', 'judge/noise_evidence.c',
    'judge/noise_level.c', 'judge/outcome.c', 'judge/pattern.c',
    'judge/plan.c', 'judge/precision.c', 'judge/tolerance.c', 'judge/update_check.c',
  ),
  include_directories: judge_headers,
  dependencies: [math, xxhash, jansson],
  gnu_symbol_visibility: 'hidden',
)

results = static_library(
  'results',
  files(
    'store/check_rows.c', 'store/database.c', 'store/files.c', 'store/merge.c', 'store/piped.c',
    'store/one_machine.c', 'store/schema.c', 'store/series.c', 'store/writer.c',
    'present/coverage.c', 'present/json_rows.c',
    'present/compare_batch.c', 'present/compare_runs.c', 'present/compare_tensors.c',
    'present/compare_text.c', 'present/plot.c', 'present/report.c',
    'present/summary.c', 'present/table.c', 'present/timeline.c',
  ),
  include_directories: [results_headers, page_headers],
  dependencies: [math, xxhash, jansson, sqlite],
  gnu_symbol_visibility: 'hidden',
)
