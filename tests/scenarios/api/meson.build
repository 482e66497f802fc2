# A program of its own, as a user would build one, whose scenarios go wrong on request.
faulty = executable(
  'faulty',
  files('faulty.c'),
  include_directories: public_headers,
  link_with: parts,
  dependencies: all_dependencies,
)
test_arguments += '-DFAULTY_PROGRAM="@0@"'.format(faulty.full_path())
own_parts = executable(
  'own-parts',
  files('own_parts.c'),
  include_directories: public_headers,
  link_with: parts,
  dependencies: all_dependencies,
)
test_arguments += '-DOWN_PARTS_PROGRAM="@0@"'.format(own_parts.full_path())

# A suite lists only sources, so an empty one makes it wait for the programs.
faulty_built = custom_target(
  output: 'faulty_built.h',
  command: 'true',
  capture: true,
  depends: [faulty, own_parts],
)
suites += {'api': [files('checkpoints.c', 'declared.c', 'loading.c'), faulty_built]}
