bug_names = [
  'unsummed_norm_grad', 'reduced_copy', 'sync_wrong_micro_batch', 'local_fp8_amax',
  'tied_embedding_offset', 'mean_of_means', 'loss_scaled_twice', 'averaged_clip_norm',
  'dirty_grad_buffer', 'uneven_shard_mean', 'stale_gathered_weight', 'bucket_reused_in_flight',
  'bf16_gradient_sum', 'missing_log_key', 'bucket_order', 'crossed_pipeline_messages',
  'labels_shifted_after_split', 'undivided_expert_grad', 'skipped_idle_expert', 'redrawn_dropout',
]

bug_ids = []
bug_sources = files('bug_options.c', 'small_mixture.c', 'small_model.c')
foreach name : bug_names
  bug_ids += 'bug_' + name
  bug_sources += files(name + '.c')
endforeach
