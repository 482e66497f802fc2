sim_public = include_directories('include')
sim_support = include_directories('include', 'base')
sim_driver = include_directories('include', 'base', '.')
sim_private = [sim_driver, include_directories('world', 'bus', 'diagnose')]

sim = static_library(
  'sim',
  files(
    'base/allowance.c', 'base/dtype.c', 'base/platform.c', 'base/problem.c', 'base/region.c',
    'base/text.c',
    'world/handles.c', 'world/helpers.c', 'world/idle.c', 'world/pool.c', 'world/rank.c',
    'world/scheduler.c', 'world/world.c',
    'bus/agreement.c', 'bus/blocks.c', 'bus/bus_state.c', 'bus/call.c', 'bus/collectives.c',
    'bus/communicator.c', 'bus/match.c', 'bus/mesh.c', 'bus/order.c', 'bus/reduce.c',
    'bus/signature.c', 'bus/staging.c', 'bus/traffic.c', 'bus/transfer.c',
    'diagnose/call_sites.c', 'diagnose/cycle.c', 'diagnose/describe.c', 'diagnose/diagnose.c',
    'diagnose/hang.c', 'diagnose/nccl_order.c', 'diagnose/trace.c',
  ),
  c_args: '-DRSI_VERSION="@0@"'.format(meson.project_version()),
  include_directories: sim_private,
  dependencies: [threads, math, xxhash],
  gnu_symbol_visibility: 'hidden',
)
