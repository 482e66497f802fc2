test(
  'suite-quick',
  ranksim,
  args: ['suite', '--quick', '--db', meson.current_build_dir() / 'suite.db'],
  env: test_environment,
  timeout: 900,
)
