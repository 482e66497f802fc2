# These build and check what a user gets, with the user's tools.
test('symbols', find_program('symbols.sh'), args: libranksim, suite: 'external', timeout: 300)
test(
  'circles',
  find_program('circles.sh'),
  args: [builtins, cli, host, api, run, results, judge],
  suite: 'external',
  timeout: 300,
)
test('headers', find_program('headers.sh'), suite: 'external', timeout: 300)
test('manual', find_program('manual.sh'), args: ranksim, suite: 'external', timeout: 300)
test('homebrew', find_program('homebrew.sh'), suite: 'external', timeout: 300)
test('completion', find_program('completion.sh'), args: ranksim, suite: 'external', timeout: 300)
test('installed', find_program('installed.sh'), suite: ['external', 'slow'], timeout: 900)
test('wheel', find_program('wheel.sh'), suite: ['external', 'slow'], timeout: 900)
test('subproject', find_program('subproject.sh'), suite: ['external', 'slow'], timeout: 900)
