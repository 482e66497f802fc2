suites += {
  'results': files(
    'compare.c', 'exports.c', 'fixtures.c', 'listing.c', 'manual.c', 'merge.c', 'reliability.c',
    'records/safetensors.c', 'replay.c',
  ),
}

test(
  'report-in-a-browser',
  find_program('render_report.sh'),
  args: ranksim,
  suite: 'external',
  timeout: 300,
)
