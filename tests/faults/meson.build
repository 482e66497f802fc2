builtin_table = configure_file(
  input: 'builtins.c.in',
  output: 'builtins.c',
  configuration: {'DECLARATIONS': '\n'.join(declarations), 'ENTRIES': ', '.join(entries)},
)

# In the build that fuzz.sh sets up these are fuzzers; in any other they replay their corpus.
fuzzing = '-fsanitize=fuzzer-no-link' in get_option('c_args')
foreach name : ['safetensors', 'options']
  target = executable(
    'fuzz-' + name,
    ['fuzz_' + name + '.c', builtin_table, fuzzing ? [] : 'replay_corpus.c'],
    include_directories: cli_headers,
    link_args: fuzzing ? '-fsanitize=fuzzer' : [],
    link_with: [builtins, parts],
    dependencies: all_dependencies,
  )
  if not fuzzing
    test(
      'corpus-' + name,
      target,
      workdir: meson.current_source_dir() / 'corpus' / name,
      env: test_environment,
      timeout: 300,
    )
  endif
endforeach

wrapped = []
foreach name : [
  'malloc', 'calloc', 'realloc', 'strdup', 'open_memstream', 'tsearch', 'fopen64', 'mmap64',
  'munmap', 'pthread_create', 'pthread_join', 'json_loads', 'json_loadb', 'rsi_issue',
]
  wrapped += '-Wl,--wrap=' + name
endforeach
fail_calls = executable(
  'fail-calls',
  ['commands.c', 'fail_calls.c', 'inject.c', 'trial.c', builtin_table],
  include_directories: [cli_headers, sim_private],
  link_args: wrapped,
  link_with: [builtins, parts],
  dependencies: all_dependencies,
)

# Failing every call of every command takes hours, so most of these have a number of trials. They
# look for leaks and bad accesses, which AddressSanitizer sees best and ThreadSanitizer not at all.
sample = sanitized ? 240 : 120
trials = {
  'allocation': ['allocation', (5 * sample).to_string()],
  'every-allocation': ['allocation', 'all', 'run collective'],
  'exhaustion': ['exhaustion', sample.to_string()],
  'sqlite': ['sqlite', (2 * sample).to_string()],
  'thread': ['thread', sample.to_string()],
  'collective': ['collective', sample.to_string()],
}
# A short quarantine still outlasts a trial, and spares the next one fresh pages.
faults_environment = test_environment + {
  'ASAN_OPTIONS': test_environment['ASAN_OPTIONS'] + ':quarantine_size_mb=16',
  'OPENBLAS_NUM_THREADS': '1',
}
if get_option('b_sanitize') != 'thread'
  foreach name, arguments : trials
    test(
      'fail-' + name,
      fail_calls,
      args: arguments,
      env: faults_environment,
      timeout: 900,
    )
  endforeach
endif

test(
  'safetensors-writers',
  find_program('safetensors_writers.py'),
  env: {'RANKSIM_PROGRAM': ranksim.full_path()},
  depends: ranksim,
  suite: 'external',
  timeout: 300,
)

test(
  'mutations-fit',
  find_program('mutate/mutate.py'),
  args: '--check',
  suite: 'external',
  timeout: 300,
)
