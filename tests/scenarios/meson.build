subdir('batch')
subdir('cli')
