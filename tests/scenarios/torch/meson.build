foreach topic : ['gloo', 'mistakes', 'records', 'verdicts', 'process', 'command']
  test(
    'torch-' + topic,
    find_program('run.sh'),
    args: 'test_' + topic,
    env: {'RANKSIM_PROGRAM': ranksim.full_path()},
    depends: [ranksim, ranksim_core],
    suite: 'external',
    timeout: 900,
  )
endforeach
