/* What the `gpt` and `llama` scenarios share: batches of tokens, options and bounds. */
#ifndef RS_BUILTIN_LANGUAGE_MODEL_H
#define RS_BUILTIN_LANGUAGE_MODEL_H

#include <ranksim.h>

enum { MAX_VIRTUAL_STAGES = 64 };

void declare_language_model(rs_scenario *s);

/* How many times the model may amplify a rounding error by this step. */
typedef double gain_by_step(rs_rank *r, int64_t step);

/* Checks those options, and declares the comparisons of "parallel" with "single". `dp_name` says
 * which options dp comes from. A NULL `gain` stands for 1. */
void prepare_language_model(rs_scenario *s, rs_rank *r, int64_t dp, const char *dp_name,
                            gain_by_step *gain);

/* `count` samples of this step's batch from `first` on, as [seq + 1, count]: random tokens, or
 * stretches of the text. */
rs_tensor *draw_tokens(rs_rank *r, int64_t first, int64_t count);

/* The inputs, or with a shift of 1 the labels. */
rs_tensor *shifted(rs_tensor *tokens, int64_t shift);

/* Marks the copies on the first and last stage. `embedding` is NULL on the others. */
void tie_over_stages(rs_tensor *embedding, rs_group *pp);

/* After a step: every rank's copies of the parameters, and not only the shards that it updated. */
void record_whole_params(rs_rank *r, rs_optim *optim, rs_module *const *chunks, int count);

#endif
