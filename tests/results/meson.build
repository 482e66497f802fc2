subdir('judge')

suites += {
  'results': files(
    'records/safetensors.c', 'store/manual.c', 'store/merge.c', 'store/paths.c',
    'store/reliability.c',
    'records/projection.c', 'records/update_survey.c', 'judge/name_match.c',
    'present/compare.c', 'present/compare_batch.c', 'present/compare_tensors.c',
    'present/exports.c', 'present/listing.c',
  ),
}

test(
  'report-in-a-browser',
  find_program('present/render_report.sh'),
  args: ranksim,
  suite: 'external',
  timeout: 300,
)
