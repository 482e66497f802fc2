# In the order of `ranksim list`.
builtin_names = [
  'conv3d', 'collective', 'matmul', 'linear', 'view', 'data_parallel', 'model_wrapper', 'optimizer',
  'gpt', 'llama',
]

builtin_sources = files(
  'bounds.c', 'fp8_options.c', 'gpt_model.c', 'gpt_training.c', 'language_model.c',
  'llama_experts.c', 'llama_model.c', 'llama_parts.c', 'option_checks.c', 'recording.c',
)
foreach name : builtin_names
  builtin_sources += files(name + '.c')
endforeach

# Like a user's scenarios, these and the bugs see only the library's public headers. They are
# linked into the program and not into libranksim, so the names that they share need no prefix.
builtins = static_library(
  'builtins',
  builtin_sources,
  bug_sources,
  c_args: '-DRS_NO_MAIN',
  include_directories: public_headers,
  gnu_symbol_visibility: 'hidden',
)

declarations = []
entries = []
foreach id : builtin_names + bug_ids
  declarations += 'extern const rs_scenario_entry rs_scenario_@0@;'.format(id)
  entries += '&rs_scenario_' + id
endforeach
program_main = configure_file(
  input: 'main.c.in',
  output: 'main.c',
  configuration: {'DECLARATIONS': '\n'.join(declarations), 'ENTRIES': ', '.join(entries)},
)
