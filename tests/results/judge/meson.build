# A program of its own, whose scenario goes wrong on request.
flawed = executable(
  'flawed',
  files('flawed.c'),
  include_directories: public_headers,
  link_with: parts,
  dependencies: all_dependencies,
)
test_arguments += '-DFLAWED_PROGRAM="@0@"'.format(flawed.full_path())

# A suite lists only sources, so an empty one makes it wait for the program.
flawed_built = custom_target(output: 'flawed_built.h', command: 'true', capture: true, depends: flawed)
suites += {'verify': [files('verdicts.c'), flawed_built]}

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
  )
endif
