public_headers = [sim_public, ops_public, include_directories('include')]
session_headers = [sim_driver, results_headers, include_directories('options', 'session')]
runner_headers = [session_headers, public_headers, ops_core, include_directories('cli', 'runner')]
core_dependencies = [threads, math, xxhash, jansson, sqlite, cc.find_library('dl', required: false)]

session = static_library(
  'session',
  files(
    'options/arguments.c', 'options/forms.c', 'options/options.c',
    'session/files.c', 'session/host.c', 'session/lane.c', 'session/measurements.c',
    'session/run_options.c', 'session/session.c',
  ),
  include_directories: session_headers,
  implicit_include_directories: false,
  dependencies: core_dependencies,
  gnu_symbol_visibility: 'hidden',
)

subdir('torch')
subdir('cli/batch')
subdir('cli/history')

runner = static_library(
  'runner',
  files(
    'runner/declare.c', 'runner/run.c', 'runner/save.c', 'runner/seat.c', 'runner/verify.c',
    'cli/common.c', 'cli/main.c', 'cli/run.c', 'cli/torchrun.c',
  ),
  batch_sources,
  history_sources,
  c_args: torchrun_arguments,
  include_directories: runner_headers,
  implicit_include_directories: false,
  dependencies: core_dependencies,
  gnu_symbol_visibility: 'hidden',
)

subdir('bugs')
subdir('builtin')
