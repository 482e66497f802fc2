# Criterion lets leaks and undefined behaviour pass unless they abort.
test_environment = {
  'ASAN_OPTIONS': 'abort_on_error=1:allocator_may_return_null=1',
  'UBSAN_OPTIONS': 'halt_on_error=1:abort_on_error=1:print_stacktrace=1',
  'TSAN_OPTIONS': 'halt_on_error=1',
}
test_arguments = [
  '-DRANKSIM_PROGRAM="@0@"'.format(ranksim.full_path()),
  '-DSOURCE_ROOT="@0@"'.format(meson.project_source_root()),
]
test_headers = [cli_headers, ops_parallel, include_directories('support')]

# Each folder adds its Criterion suites here, as name: sources.
suites = {'oracle': files('oracle/replay.c')}
test(
  'round-trip',
  find_program('oracle/round_trip.py'),
  args: ranksim,
  suite: 'external',
  timeout: 300,
)

add_test_setup('quick', exclude_suites: 'slow', is_default: true)

subdir('sim')
subdir('ops')
subdir('results')
subdir('scenarios')
subdir('install')
subdir('faults')
subdir('bench')

# Criterion aborts under ThreadSanitizer, so that build has only the plain programs.
if get_option('b_sanitize') != 'thread'
  support = static_library(
    'support',
    files(
      'support/fixtures.c', 'support/grid.c', 'support/in_ranks.c', 'support/nets.c', 'support/program.c',
      'support/ranks.c', 'support/traced_calls.c',
    ),
    c_args: test_arguments,
    include_directories: test_headers,
    dependencies: [criterion, sqlite, jansson],
  )
  foreach name, sources : suites
    test(
      name,
      executable(
        'test-' + name,
        sources,
        c_args: test_arguments,
        include_directories: test_headers,
        link_with: [support, parts],
        dependencies: [criterion, all_dependencies],
      ),
      depends: ranksim,
      env: test_environment,
      timeout: 900,
    )
  endforeach
endif
