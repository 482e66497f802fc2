suites += {
  'results': files(
    'compare.c', 'exports.c', 'fixtures.c', 'listing.c', 'manual.c', 'merge.c', 'reliability.c',
    'replay.c',
  ),
}
