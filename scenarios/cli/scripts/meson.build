script_sources = files('commands.c', 'hand_over.c', 'torchrun_options.c')

python_folder = get_option('datadir') / 'ranksim' / 'python'

up_to_prefix = []
foreach part : get_option('bindir').split('/')
  up_to_prefix += '..'
endforeach

# Where `ranksim torchrun` looks for the library and the package.
torchrun_arguments = []
foreach name, path : {
  'SOURCE_PACKAGES': meson.project_source_root() / 'scenarios' / 'torch',
  'PREFIX': get_option('prefix'),
  'PREFIX_FROM_PROGRAM': '/'.join(up_to_prefix),
  'INSTALLED_LIBRARIES': get_option('libdir'),
  'INSTALLED_PACKAGES': python_folder,
}
  torchrun_arguments += '-DRSI_@0@="@1@"'.format(name, path)
endforeach
