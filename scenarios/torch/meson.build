core_sources = files(
  'bridge/bridge.c', 'bridge/bus_requests.c', 'bridge/command_line.c', 'bridge/conclusion.c',
  'bridge/fields.c', 'bridge/link.c', 'bridge/no_stdin.c', 'bridge/prints.c',
  'bridge/output.c', 'bridge/record_requests.c', 'bridge/remarks.c', 'bridge/script_rank.c',
  'bridge/script_run.c', 'bridge/store_requests.c',
)
core_link_arguments = []
core_folder = get_option('libdir')

if for_wheel
  python_folder = import('python').find_installation().get_install_dir(pure: true)
  core_folder = python_folder / 'ranksim'
  install_data('../examples/contrastive.py', install_dir: python_folder / 'ranksim_examples')
endif

if get_option('wheel') == 'static'
  # Hidden, so that Python's own SQLite and ours never meet.
  core_link_arguments = cc.get_supported_link_arguments(
    '-Wl,--exclude-libs,libsqlite3.a:libjansson.a:libxxhash.a',
    '-Wl,--wrap=stdin',  # no_stdin.c says why
  )
  # Their licences ask for this of a binary copy.
  foreach name, package : {'jansson': 'libjansson-dev', 'xxhash': 'libxxhash-dev', 'random123': 'librandom123-dev'}
    notice = '/usr/share/doc' / package / 'copyright'
    if fs.is_file(notice)
      install_data(notice, rename: name + '.txt', install_dir: core_folder / 'notices')
    endif
  endforeach
endif

# The bus, the judge and the database without BLAS, which PyTorch brings itself.
ranksim_core = shared_library(
  'ranksim-core',
  core_sources,
  link_whole: [host, run, results, judge, sim],
  link_args: core_link_arguments,
  include_directories: cli_headers,
  dependencies: core_dependencies,
  gnu_symbol_visibility: 'hidden',
  install: true,
  install_dir: core_folder,
)

install_subdir('ranksim', install_dir: python_folder, exclude_directories: '__pycache__')
