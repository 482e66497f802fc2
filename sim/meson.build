sim_public = include_directories('include')
sim_support = include_directories('include', 'support')
sim_driver = include_directories('include', 'support', 'driver')

sim = static_library(
  'sim',
  files(
    'agreement.c', 'call.c', 'collectives.c', 'describe.c', 'diagnose.c', 'dtype.c', 'group.c',
    'helpers.c', 'meeting.c', 'mesh.c', 'order.c', 'pool.c', 'rank.c', 'reduce.c', 'scheduler.c',
    'staging.c', 'stream.c', 'trace.c', 'transfer.c', 'world.c',
    'support/problem.c', 'support/region.c', 'support/text.c',
  ),
  c_args: '-DRSI_VERSION="@0@"'.format(meson.project_version()),
  include_directories: sim_driver,
  dependencies: [threads, math, xxhash],
  gnu_symbol_visibility: 'hidden',
)
