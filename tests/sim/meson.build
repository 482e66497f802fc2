suites += {
  'sim': files(
    'casts.c', 'collectives.c', 'diagnoses.c', 'driver.c', 'groups.c', 'measurements.c',
    'orders.c', 'trial.c', 'worlds.c',
  ),
}

# No Criterion here, so that it also runs under ThreadSanitizer.
test(
  'schedules',
  executable(
    'test-schedules',
    files('schedules.c', 'trial.c'),
    include_directories: sim_driver,
    link_with: sim,
    dependencies: [threads, math, xxhash],
  ),
  env: test_environment,
  timeout: 900,
)

if get_option('b_sanitize') == 'thread'
  foreach name, arguments : {
    'conv3d': ['conv3d', '--steps', '3'],
    'conv3d-async': ['conv3d', '--steps', '3', '--async', '--shuffle', '1'],
    'collective-async': ['collective', '--steps', '3', '--async', '--count', '200000'],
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
