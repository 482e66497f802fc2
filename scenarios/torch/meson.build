# The bus, the judge and the database without BLAS, which PyTorch brings itself.
ranksim_core = shared_library(
  'ranksim-core',
  files(
    'bridge/bridge.c', 'bridge/bus_requests.c', 'bridge/conclusion.c',
    'bridge/fields.c', 'bridge/link.c', 'bridge/prints.c',
    'bridge/output.c', 'bridge/record_requests.c', 'bridge/remarks.c', 'bridge/script_rank.c',
    'bridge/script_run.c', 'bridge/store_requests.c',
  ),
  link_whole: [host, run, results, judge, sim],
  include_directories: [run_headers, include_directories('../cli')],
  dependencies: core_dependencies,
  gnu_symbol_visibility: 'hidden',
  install: true,
)

python_folder = get_option('datadir') / 'ranksim' / 'python'
install_subdir('ranksim', install_dir: python_folder, exclude_directories: '__pycache__')

up_to_prefix = []
foreach part : get_option('bindir').split('/')
  up_to_prefix += '..'
endforeach

# Where `ranksim torchrun` looks for the library and the package.
torchrun_arguments = []
foreach name, path : {
  'SOURCE_PACKAGES': meson.current_source_dir(),
  'PREFIX': get_option('prefix'),
  'PREFIX_FROM_PROGRAM': '/'.join(up_to_prefix),
  'INSTALLED_LIBRARIES': get_option('libdir'),
  'INSTALLED_PACKAGES': python_folder,
}
  torchrun_arguments += '-DRSI_@0@="@1@"'.format(name, path)
endforeach
