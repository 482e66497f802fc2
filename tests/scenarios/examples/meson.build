# Each is a program of its own. Building them here shows them to the warnings and the linters.
examples = []
foreach name : [
  'tp_mlp', 'own_layer', 'lesson_tensor_parallel', 'lesson_zero', 'lesson_fsdp', 'lesson_1f1b',
]
  source = meson.project_source_root() / 'scenarios' / 'examples' / name + '.c'
  examples += executable(name, source, dependencies: ranksim_dep)
endforeach
test_arguments += '-DEXAMPLES_FOLDER="@0@"'.format(meson.current_build_dir())

# A suite lists only sources, so an empty one makes it wait for the programs.
examples_built = custom_target(
  output: 'examples_built.h',
  command: 'true',
  capture: true,
  depends: examples,
)
suites += {'examples': [files('lessons.c'), examples_built]}
