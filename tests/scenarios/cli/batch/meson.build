test(
  'suite-quick',
  ranksim,
  args: ['suite', '--quick', '--db', meson.current_build_dir() / 'suite-quick.db'],
  env: test_environment,
  timeout: 900,
)

batch_program = executable(
  'toys',
  'scenarios.c',
  include_directories: public_headers,
  link_with: parts,
  dependencies: all_dependencies,
)
test_arguments += '-DTOYS="@0@"'.format(batch_program.full_path())

# A suite lists only sources, so an empty one makes it wait for the program.
batch_program_built = custom_target(
  output: 'toys_built.h',
  command: 'true',
  capture: true,
  depends: batch_program,
)
suites += {
  'batch': [
    files('fuzz.c', 'reporting.c', 'shard.c', 'side_by_side.c', 'suite.c', 'sweep.c'),
    batch_program_built,
  ],
}
