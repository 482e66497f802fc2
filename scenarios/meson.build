public_headers = [sim_public, ops_public, include_directories('include')]
run_headers = [sim_driver, results_headers, include_directories('run')]
api_headers = [run_headers, public_headers, ops_core, include_directories('api')]
cli_headers = [api_headers, include_directories('cli', 'torch/bridge')]
core_dependencies = [threads, math, xxhash, jansson, sqlite, cc.find_library('dl', required: false)]

library_settings = {
  'implicit_include_directories': false,
  'dependencies': core_dependencies,
  'gnu_symbol_visibility': 'hidden',
}

run = static_library(
  'run',
  files(
    'run/follow.c', 'run/machine.c', 'run/measurements.c', 'run/run.c', 'run/run_rank.c',
    'run/worlds.c',
  ),
  include_directories: run_headers,
  kwargs: library_settings,
)

subdir('cli/history')
subdir('cli/scripts')

# The part of the command line that needs no BLAS, and that Python has too.
host = static_library(
  'host',
  files(
    'api/declare.c', 'api/forms.c', 'api/options.c', 'api/run_options.c',
    'cli/arguments.c', 'cli/common.c', 'cli/dispatch.c', 'cli/help.c', 'cli/host.c',
    'cli/progress.c', 'cli/signals.c', 'cli/storing.c', 'torch/bridge/request.c',
  ),
  history_sources,
  script_sources,
  c_args: torchrun_arguments,
  include_directories: cli_headers,
  kwargs: library_settings,
)

subdir('torch')
if for_wheel
  subdir_done()
endif

api = static_library(
  'api',
  files(
    'api/checkpoint_file.c', 'api/loading.c', 'api/persist.c', 'api/record.c', 'api/routes.c',
    'api/run_files.c', 'api/save.c', 'api/scenario_rank.c', 'api/scenario_run.c',
    'api/side_logs.c', 'api/watch_updates.c',
  ),
  include_directories: api_headers,
  kwargs: library_settings,
)

subdir('cli/batch')

cli = static_library(
  'cli',
  files('cli/main.c', 'cli/run.c'),
  batch_sources,
  include_directories: cli_headers,
  kwargs: library_settings,
)

subdir('bugs')
subdir('builtin')
