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

# Each is a file that would also build as a program of its own. They see the public headers only.
builtin_names = ['conv3d', 'collective', 'matmul', 'linear', 'view', 'data_parallel', 'model_wrapper',
  'optimizer', 'gpt']

subdir('bugs')
foreach name : bug_names
  builtin_names += 'bugs/' + name
endforeach

builtin_sources = []
declarations = []
entries = []
foreach name : builtin_names
  id = name.replace('bugs/', 'bug_')
  builtin_sources += files(name + '.c')
  declarations += 'extern const rs_scenario_entry rs_scenario_@0@;'.format(id)
  entries += '&rs_scenario_' + id
endforeach

builtins = static_library(
  'builtins',
  builtin_sources,
  c_args: '-DRS_NO_MAIN',
  include_directories: public_headers,
)
program_main = configure_file(
  input: 'main.c.in',
  output: 'main.c',
  configuration: {'DECLARATIONS': '\n'.join(declarations), 'ENTRIES': ', '.join(entries)},
)
