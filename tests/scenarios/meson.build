subdir('batch')
subdir('bugs')
subdir('builtin')
subdir('cli')
