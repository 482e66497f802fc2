project(
  'ranksim',
  'c',
  version: '0.1.0',
  meson_version: '>= 0.61',
  default_options: ['c_std=gnu11', 'buildtype=release', 'warning_level=2'],
)

cc = meson.get_compiler('c')

add_project_arguments(
  '-D_GNU_SOURCE',
  # No fused multiply-add, so every vector width and optimisation level gives the same bits.
  '-ffp-contract=off',
  # These let loops with square roots and selections vectorise, and change no value.
  '-fno-math-errno',
  '-fno-trapping-math',
  '-Wshadow',
  '-Wmissing-prototypes',
  '-Wvla',
  # Callbacks have fixed signatures, and tables leave out their zeros.
  '-Wno-unused-parameter',
  '-Wno-missing-field-initializers',
  cc.get_supported_arguments('-Wno-format-truncation', '-Wno-psabi'),
  language: 'c',
)

# Clones are resolved before ThreadSanitizer has started, which crashes it.
if get_option('vector_paths') and get_option('b_sanitize') != 'thread' and cc.links(
  '''__attribute__((target_clones("avx2", "default"))) static int f(void) { return 0; }
     int main(void) { return f(); }''',
  name: 'AVX2 function clones',
)
  add_project_arguments('-DRSI_HAVE_CLONES', language: 'c')
endif

threads = dependency('threads')
math = cc.find_library('m')
openblas = dependency('openblas', include_type: 'system')
sqlite = dependency('sqlite3', version: '>= 3.37')
jansson = dependency('jansson')
xxhash = dependency('libxxhash')
cc.has_header('Random123/threefry.h', required: true)

subdir('sim')
subdir('ops')
subdir('results')
subdir('scenarios')

parts = [runner, session, ops, results, sim]
all_dependencies = [core_dependencies, openblas]

# The program carries the library within it, so that it runs from wherever it is put.
ranksim = executable(
  'ranksim',
  program_main,
  include_directories: public_headers,
  link_with: [builtins, parts],
  dependencies: all_dependencies,
  install: true,
)

criterion = dependency('criterion', required: get_option('tests'), include_type: 'system')
if criterion.found() and not meson.is_subproject()
  subdir('tests')
endif
