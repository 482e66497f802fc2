/* What the `optimizer`, `gpt` and `llama` scenarios share: options, and both optimizers. */
#ifndef RS_BUILTIN_GPT_TRAINING_H
#define RS_BUILTIN_GPT_TRAINING_H

#include <ranksim.h>

static const double INITIAL_STD = 0.02;

void declare_gpt_training(rs_scenario *s);
void check_gpt_training(rs_scenario *s, rs_rank *r);

/* What remains of --ranks after --tp and --pp. */
int64_t dp_size(rs_rank *r);

/* rs_grid_adamw, as the options say. Like plain_optimizer_new, it persists the model and the
 * optimizer for checkpoints. */
rs_optim *grid_optimizer(rs_rank *r, rs_module *const *chunks, int count, rs_mesh *grid);

/* The same mixed-precision update on one rank, from master weights and two plain AdamWs. */
typedef struct {
    rs_module *model, *masters;
    rs_optim *optims[2]; /* without weight decay for 1-D parameters; with it for the rest */
} plain_optimizer;

plain_optimizer plain_optimizer_new(rs_rank *r, rs_module *model);
void plain_zero_grad(const plain_optimizer *plain);

/* Clips, records "grad_norm", updates the masters and rounds them into the model. */
void plain_step(rs_rank *r, const plain_optimizer *plain);

/* Both models are rounded from the same masters, so only reuse's ties differ, by one ulp. */
void compare_weights(rs_scenario *s, rs_rank *r, const char *variant);

#endif
