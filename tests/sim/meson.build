sim_tests = include_directories('.')
test_headers += sim_tests

suites += {
  'sim': files(
    'trial.c',
    'base/allowance.c', 'base/casts.c', 'base/platform.c',
    'world/driver.c', 'world/handles.c', 'world/worlds.c',
    'bus/collectives.c', 'bus/groups.c', 'bus/orders.c', 'bus/traffic.c',
    'diagnose/diagnosis_support.c', 'diagnose/hangs.c', 'diagnose/mismatches.c',
    'diagnose/nccl_order.c', 'diagnose/rank_errors.c', 'diagnose/trace.c', 'diagnose/waits.c',
  ),
}

# No Criterion here, so that it also runs under ThreadSanitizer.
foreach name, sources : {
  'schedules': files('world/schedules.c', 'trial.c'),
  'idle-waits': files('world/idle_waits.c'),
}
  test(
    name,
    executable(
      'test-' + name,
      sources,
      include_directories: [sim_driver, sim_tests],
      link_with: sim,
      dependencies: [threads, math, xxhash],
    ),
    env: test_environment,
    timeout: 900,
  )
endforeach

if get_option('b_sanitize') == 'thread'
  foreach name, arguments : {
    'conv3d': ['conv3d', '--steps', '3'],
    'conv3d-async': ['conv3d', '--steps', '3', '--async', '--shuffle', '1'],
    'collective-async': ['collective', '--steps', '3', '--async', '--count', '200000'],
    'judging': ['optimizer', '--steps', '2', '--ranks', '2', '--layers', '1', '--hidden', '128'],
  }
    test(
      'threads-' + name,
      ranksim,
      args: ['run', arguments, '--jobs', '2', '--db', meson.current_build_dir() / name + '.db'],
      env: test_environment,
      timeout: 900,
    )
  endforeach
endif
