# A process takes seconds to import PyTorch, so the modules share a few.
foreach name, topics : {
  'gloo': ['gloo'],
  'gpu': ['gpu_device', 'gpu_streams', 'gpu_nccl'],
  'checks': ['mistakes', 'groups', 'records', 'sources', 'verdicts'],
  'processes': ['process', 'endings', 'launch_lines', 'exec', 'command'],
  'verify': ['verify', 'verify_results', 'verify_layout'],
  'everyday': ['everyday'],
  'run': ['run', 'junit'],
  'embedded': ['run_options', 'pytest_plugin', 'ci_recipe'],
  'restart': ['restart'],
  'styles': ['verify_styles'],
  'libraries': ['libraries'],
}
  modules = []
  foreach topic : topics
    modules += 'test_' + topic
  endforeach
  test(
    'torch-' + name,
    find_program('run.sh'),
    args: modules,
    env: {'RANKSIM_PROGRAM': ranksim.full_path()},
    depends: [ranksim, ranksim_core],
    suite: name in ['checks', 'everyday', 'gloo', 'gpu', 'run'] ? 'external' : 'slow',
    priority: 1,
    timeout: 900,
  )
endforeach
