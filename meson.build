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

# A subproject gets its parent's build type, by default unoptimised, and the kernels need
# the vectoriser. This is -O3, in the spelling that Meson passes on without a warning.
if meson.is_subproject() and get_option('optimize_subproject')
  add_project_arguments('--optimize=3', language: 'c')
endif

# Clones are resolved before ThreadSanitizer has started, which crashes it. Clang 14 gives the
# resolvers of static clones global names, which collide.
can_clone = cc.get_id() == 'gcc' and get_option('b_sanitize') != 'thread'
if get_option('vector_paths') and can_clone and cc.links(
  '''__attribute__((target_clones("avx2", "default"))) static int f(void) { return 0; }
     int main(void) { return f(); }''',
  name: 'function clones',
)
  add_project_arguments('-DRSI_HAVE_CLONES', language: 'c')
endif

# Instructions for products in bf16, each with a program that builds where they can be used.
bf16_programs = {
  'AVX512_BF16': '''#include <immintrin.h>
    __attribute__((target("avx512bf16"))) __m512 f(__m512 c, __m512bh a) {
      return _mm512_dpbf16_ps(c, a, a);
    }
    int main(void) { return __builtin_cpu_supports("avx512bf16"); }''',
  'AMX': '''#include <immintrin.h>
    #include <sys/syscall.h>
    __attribute__((target("amx-tile,amx-bf16"))) void f(void) { _tile_dpbf16ps(0, 1, 2); }
    int main(void) { return SYS_arch_prctl; }''',
  'BFMMLA': '''#include <arm_neon.h>
    #include <asm/hwcap.h>
    __attribute__((target("arch=armv8.2-a+bf16"))) float32x4_t f(float32x4_t c, bfloat16x8_t a) {
      return vbfmmlaq_f32(c, a, a);
    }
    int main(void) { return HWCAP2_BF16; }''',
}
foreach name, program : bf16_programs
  if get_option('vector_paths') and cc.links(program, name: name + ' instructions')
    add_project_arguments('-DRSI_HAVE_' + name, language: 'c')
  endif
endforeach

threads = dependency('threads')
math = cc.find_library('m')
for_wheel = get_option('wheel') != 'none'
linking = get_option('wheel') == 'static' ? {'static': true} : {}
openblas = for_wheel ? disabler() : dependency('openblas', include_type: 'system')
sqlite = dependency('sqlite3', version: '>= 3.37', kwargs: linking)
jansson = dependency('jansson', kwargs: linking)
xxhash = dependency('libxxhash', kwargs: linking)
cc.has_header('Random123/threefry.h', required: true)

subdir('sim')
subdir('ops')
subdir('results')
subdir('scenarios')
if for_wheel
  subdir_done()
endif

parts = [cli, host, api, run, ops, results, judge, sim]
all_dependencies = [core_dependencies, openblas]

# This code must run before OpenBLAS's constructor. A sanitizer must be first itself. macOS
# enforces no limit on address space, and so does not need it.
is_linux = host_machine.system() == 'linux'
startup = is_linux ? files('scenarios/cli/startup.c') : []
sanitized = get_option('b_sanitize') != 'none'

# The program carries the library within it, so that it runs from wherever it is put.
ranksim = executable(
  'ranksim',
  program_main,
  startup,
  c_args: '-DRSI_STARTUP_SECTION=".preinit_array"',
  include_directories: cli_headers,
  link_with: [builtins, parts],
  dependencies: all_dependencies,
  install: true,
)

libranksim = shared_library(
  'ranksim',
  startup,
  c_args: '-DRSI_STARTUP_SECTION=".init_array"',
  include_directories: cli_headers,
  link_args: sanitized ? [] : cc.get_supported_link_arguments('-Wl,-z,initfirst'),
  link_whole: parts,
  dependencies: all_dependencies,
  gnu_symbol_visibility: 'hidden',
  version: meson.project_version(),
  install: true,
)
ranksim_dep = declare_dependency(
  include_directories: public_headers,
  link_with: libranksim,
  dependencies: math,
)
meson.override_dependency('ranksim', ranksim_dep)
meson.override_find_program('ranksim', ranksim)

foreach layer : ['sim', 'ops', 'scenarios']
  install_subdir(layer / 'include', install_dir: get_option('includedir'), strip_directory: true)
endforeach

# The file finds the prefix from its own place, so that an installed tree can be moved. Meson's
# pkgconfig module can do that only from 0.63.
pkgconfig_folder = get_option('libdir') / 'pkgconfig'
pkgconfig_prefix = get_option('prefix')
if not pkgconfig_folder.startswith('/')
  pkgconfig_prefix = '${pcfiledir}'
  foreach part : pkgconfig_folder.split('/')
    pkgconfig_prefix = pkgconfig_prefix / '..'
  endforeach
endif
configure_file(
  input: 'scenarios/ranksim.pc.in',
  output: 'ranksim.pc',
  configuration: {
    'PREFIX': pkgconfig_prefix,
    'INCLUDEDIR': '${prefix}' / get_option('includedir'),
    'LIBDIR': '${prefix}' / get_option('libdir'),
    'VERSION': meson.project_version(),
  },
  install_dir: pkgconfig_folder,
)

install_man('docs/man/ranksim.1')
install_data(
  'scenarios/cli/completion.bash',
  rename: 'ranksim',
  install_dir: get_option('datadir') / 'bash-completion' / 'completions',
)
install_subdir('scenarios/examples', install_dir: get_option('datadir') / 'ranksim')

if not meson.is_subproject()
  criterion = dependency('criterion', required: get_option('tests'), include_type: 'system')
  if criterion.found()
    subdir('tests')
  endif
endif
