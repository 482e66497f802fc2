#include "language_model.h"

#include <math.h>
#include <stdio.h>

#include "bounds.h"
#include "gpt_training.h"
#include "option_checks.h"
#include "recording.h"

void declare_language_model(rs_scenario *s)
{
    rs_defaults(s, "ranks=8 steps=5");
    declare_gpt_training(s);
    rs_param_int(s, "batch", 16, "samples in a step, over all dp ranks");
    rs_param_int(s, "micro-batch", 1, "samples in a forward");
    rs_param_switch(s, "sequence-parallel", false,
                    "cut the sequence over tp outside the linear pairs");
    rs_param_int(s, "virtual-stages", 1, "chunks on each stage; above 1, the interleaved schedule");
    rs_param_switch(s, "tie-embeddings", false, "use the word embedding as the output weight");
    rs_param_real(s, "dropout", 0, "dropout probability");
    rs_param_file(s, "text", "train on this file's bytes, not on random tokens");
    rs_limits(s, "batch=1..1e6 micro-batch=1..1e6 virtual-stages=1..64 dropout=0..0.99");
    rs_fuzz_ranges(s, "batch=1..16 micro-batch=1..2 virtual-stages=1..3 dropout=0|0.2");
}

rs_tensor *draw_tokens(rs_rank *r, int64_t first, int64_t count)
{
    int64_t length = rs_int(r, "seq") + 1, batch = rs_int(r, "batch"), size;
    const uint8_t *text = rs_file(r, "text", &size);
    rs_tensor *tokens = rs_as_slice(rs_empty(r, RS_I64, RS_SHAPE(count, length)), 0, first, batch);
    if (!text)
        return rs_transpose(rs_init_integers(tokens, "tokens", rs_int(r, "vocab")), 0, 1);

    rs_tensor *starts = rs_as_slice(rs_empty(r, RS_I64, RS_SHAPE(count)), 0, first, batch);
    const int64_t *start = rs_data(rs_init_integers(starts, "text offsets", size - length + 1));
    int64_t *ids = rs_mutable_data(tokens);
    for (int64_t i = 0; start && ids && i < count * length; i++)
        ids[i] = text[start[i / length] + i % length];
    return rs_transpose(tokens, 0, 1);
}

rs_tensor *shifted(rs_tensor *tokens, int64_t shift)
{
    return rs_slice(tokens, 0, shift, rs_dim(tokens, 0) - 1);
}

void tie_over_stages(rs_tensor *embedding, rs_group *pp)
{
    int ends[] = {rs_group_member(pp, 0), rs_group_member(pp, rs_group_size(pp) - 1)};
    if (embedding && rs_group_size(pp) > 1)
        rs_grid_mark_tied(embedding, rs_group_new(rs_group_owner(pp), "embedding", ends, 2));
}

void record_whole_params(rs_rank *r, rs_optim *optim, rs_module *const *chunks, int count)
{
    /* Forcing a gather that is left to the next forward would leave it untested. */
    if (rs_switch(r, "overlap-param-gather") && rs_step(r) < rs_int(r, "steps"))
        return;
    rs_grid_sync(optim);
    for (int c = 0; c < count; c++)
        record_values(r, chunks[c]);
}

static void check_tokens(rs_rank *r)
{
    long long vocab = rs_int(r, "vocab"), sample = rs_int(r, "seq") + 1;
    int64_t size;
    const uint8_t *text = rs_file(r, "text", &size);
    rs_tensor *loaded = rs_loaded(r, "tokens");
    if (text && loaded)
        rs_fail(r, "--text and a --load file with tokens exclude each other");
    if (text && size < sample)
        rs_fail(r, "--text has %lld bytes, but one sample needs %lld, which is --seq plus 1",
                (long long)size, sample);
    if (size > UINT32_MAX)
        rs_fail(r, "--text is over the limit of 4 GiB");
    for (int64_t i = 0; text && vocab <= UINT8_MAX && i < size && !rs_rank_status(r); i++)
        if (text[i] >= vocab)
            rs_fail(r, "--text has the byte %d at offset %lld, which is outside --vocab %lld",
                    text[i], (long long)i, vocab);
    for (int64_t i = 0; i < rs_numel(loaded) && !rs_rank_status(r); i++)
        if (rs_at(loaded, i) < 0 || rs_at(loaded, i) >= (double)vocab)
            rs_fail(r, "--load has the token %.0f, which is outside --vocab %lld", rs_at(loaded, i),
                    vocab);
}

static double summing_bound(rs_rank *r)
{
    return rounding_bound(rs_dtype_wide(rs_default_dtype(r)), 8, (double)rs_int(r, "batch"));
}

static void compare_from(rs_scenario *s, int64_t step, const char *pattern, double rtol,
                         double atol)
{
    compare_each_step(s, "parallel", pattern, rtol, atol);
    rs_compare_from(s, step);
}

static void compare_results(rs_scenario *s, rs_rank *r, int64_t first, double gain)
{
    rs_dtype dtype = rs_default_dtype(r);
    double tokens = (double)rs_int(r, "batch") * (double)rs_int(r, "seq");
    /* Each layer rounds about a dozen times each way, and four of those are sums over tp. */
    double roundings = (double)((rs_int(r, "layers") + 1) * (24 + 8 * rs_int(r, "tp")));
    double bound =
        gain * rounding_bound(dtype, roundings, tokens + 4 * (double)rs_int(r, "hidden"));

    /* The mean of the tokens' gradients may cancel; each is about the size of a logit's weight. */
    double gradient = INITIAL_STD / sqrt(tokens);
    /* There is no loss scale, so in f16 the logits' gradients underflow, alike for all tokens. */
    double underflow =
        dtype == RS_F16 ? 0x1p-24 * tokens * (1 + sqrt((double)rs_int(r, "vocab")) / 4) : 0;
    compare_from(s, first, "*", bound, bound * gradient + underflow);
    /* The errors of single elements mostly cancel in a norm, and still more in the loss. But a
     * rounding before a norm layer scales all of one token's gradient, so it takes many tokens for
     * those to cancel. */
    double norm = bound * fmin(1, fmax(0.25, 4 / sqrt(tokens))) + summing_bound(r);
    compare_from(s, first, "grad_norm", norm, 4 * (norm * gradient + underflow));
    compare_from(s, first, "loss", bound / 32 + summing_bound(r), 0);
}

/* The gain grows with the weights, and a long run must not loosen its early steps. So each stretch
 * of steps, twice as long as the last, has the bounds of its own end, unless those are much the
 * same as before. */
static void compare_in_stretches(rs_scenario *s, rs_rank *r, gain_by_step *gain)
{
    enum { MOST_BOUNDS = 20 };
    int64_t steps = rs_int(r, "steps");
    double present = gain ? gain(r, 1) : 1;
    compare_results(s, r, 0, present);
    for (int64_t done = 1, left = MOST_BOUNDS - 1; gain && done < steps && left > 0; done *= 2) {
        double needed = gain(r, left > 1 ? 2 * done : steps);
        if (needed > 1.1 * present) {
            compare_results(s, r, done + 1, needed);
            present = needed;
            left--;
        }
    }
}

static void compare_with_single(rs_scenario *s, rs_rank *r, gain_by_step *gain)
{
    compare_in_stretches(s, r, gain);
    compare_weights(s, r, "parallel");
    /* Runs that have parted still learn alike, up to a noise that grows with lr. */
    rs_compare_by(s, "parallel", "single", "loss", RS_MEAN_OVER_STEPS,
                  0.02 + 3 * rs_real(r, "lr") + summing_bound(r), 0);
}

void prepare_language_model(rs_scenario *s, rs_rank *r, int64_t dp, const char *dp_name,
                            gain_by_step *gain)
{
    require_multiple(r, "layers", "--pp times --virtual-stages",
                     rs_int(r, "pp") * rs_int(r, "virtual-stages"));
    if (rs_rank_status(r))
        return;
    char samples[96];
    snprintf(samples, sizeof samples, "dp (%s) times --micro-batch", dp_name);
    require_multiple(r, "batch", samples, dp * rs_int(r, "micro-batch"));
    check_tokens(r);
    compare_with_single(s, r, gain);
}
