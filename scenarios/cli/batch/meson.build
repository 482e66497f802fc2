batch_sources = files(
  'batch.c', 'closing.c', 'commands.c', 'junit.c', 'queue.c', 'resume.c', 'shard.c',
  'domains.c', 'draw.c', 'fuzz.c', 'shrink.c',
  'suite.c', 'suite_cases.c',
  'sweep.c', 'worker.c',
)
