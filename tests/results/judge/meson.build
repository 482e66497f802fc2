# A program of its own, whose scenario goes wrong on request.
flawed = executable(
  'flawed',
  files('flawed.c'),
  include_directories: public_headers,
  link_with: parts,
  dependencies: all_dependencies,
)
test_arguments += '-DFLAWED_PROGRAM="@0@"'.format(flawed.full_path())

# The built-in scenarios, told a wrong learning rate wherever they run on several ranks.
wrong_rate = executable(
  'wrong-rate',
  files('wrong_rate.c'),
  include_directories: public_headers,
  link_with: [builtins, parts],
  link_args: '-Wl,--wrap=rs_real',
  dependencies: all_dependencies,
)
test_arguments += '-DWRONG_RATE_PROGRAM="@0@"'.format(wrong_rate.full_path())

# A suite lists only sources, so an empty one makes it wait for the programs.
flawed_built = custom_target(
  output: 'flawed_built.h',
  command: 'true',
  capture: true,
  depends: [flawed, wrong_rate],
)
suites += {'verify': [files('updates.c', 'verdicts.c'), flawed_built]}

# The judge alone, on records that the tests make up: it links neither the store nor the ops.
if get_option('b_sanitize') != 'thread'
  test(
    'judge',
    executable(
      'test-judge',
      files('made_up.c', 'loop.c', 'noise.c', 'tolerance.c'),
      include_directories: judge_headers,
      link_with: [judge, sim],
      dependencies: [criterion, math, xxhash],
    ),
    env: test_environment,
    timeout: 300,
  )
endif
