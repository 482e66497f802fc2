#include <math.h>

#include "arithmetic.h"
#include "noise_state.h"

/* Fine types can afford a wide margin. In coarse ones correct code has needed a factor of 1.2,
 * which 4 leaves three times over. */
static const double F64_MARGIN = 1e4, F32_MARGIN = 100, COARSE_MARGIN = 4;

/* A value that is this large, and has the same bits on both sides, is taken for a mask. */
static const double LEAST_MASK = 1e8;

double rsi_error_of(const noise_judge *j, int variant, int against)
{
    const rsi_distance *pair = rsi_between(j->c, variant, against);
    return pair->measured ? pair->l2 : NAN;
}

double rsi_twin_error(const noise_judge *j, int plain, rsi_role role, int against,
                      double (*pick)(double, double))
{
    double error = NAN;
    for (int v = 0; v < j->plan->variant_count; v++) {
        const rsi_variant *twin = &j->plan->variants[v];
        if (v != against && twin->twin == plain && twin->role == role)
            error = pick(error, rsi_error_of(j, v, against) / fabs(twin->nudge_gain));
    }
    return error;
}

/* A variant's own cast to a short type must not widen its bound. */
static rs_dtype dtype_to_reach(const noise_judge *j, int variant)
{
    const rsi_assembly *exact = &j->in[j->truth];
    bool both_in_f64 =
        j->plan->variants[variant].dtype == RS_F64 && j->plan->variants[j->truth].dtype == RS_F64;
    return both_in_f64 && exact->count && exact->recorded == RS_F64 ? RS_F64
                                                                    : j->in[variant].recorded;
}

double rsi_epsilon_of(const noise_judge *j, int variant)
{
    double epsilon = rs_dtype_epsilon(dtype_to_reach(j, variant));
    for (int v = 0; j->plan->variants[variant].role == RSI_PLAIN && v < j->plan->variant_count; v++)
        epsilon = fmax(epsilon, 2 * j->plan->variants[v].nudge);
    return epsilon;
}

/* Of the types, only f16 underflows in practice. */
double rsi_least_noise(const noise_judge *j, int variant, double size)
{
    const rsi_assembly *record = &j->in[variant];
    /* In a coarse run, a rounding error may tip a count by one. */
    if (!rs_dtype_is_float(record->recorded))
        return rsi_is_coarse(j, variant) ? fmin(1, rsi_epsilon_of(j, variant) * size / 2) : 0;
    double underflow =
        dtype_to_reach(j, variant) == RS_F16 ? 0x1p-24 * sqrt((double)record->whole.count) : 0;
    return fmax(rsi_epsilon_of(j, variant) * size, underflow) / 2;
}

/* One rounding of a mask's -1e30 would cover any error beside it. */
double rsi_size_at_stake(const noise_judge *j, const rsi_distance *pair)
{
    if (j->c->of[pair->against].max_abs < LEAST_MASK)
        return j->c->of[pair->against].l2;
    double squares = 0;
    for (rsi_reading_pair two = {&j->in[pair->variant], &j->in[pair->against]};
         rsi_read_both(&two);) {
        for (int64_t i = 0; i < two.count; i++) {
            bool is_mask = two.a[i] == two.b[i] && fabs(two.b[i]) >= LEAST_MASK;
            squares += is_mask || !isfinite(two.b[i]) ? 0 : two.b[i] * two.b[i];
        }
    }
    return sqrt(squares);
}

/* Inputs that are not drawn get no nudge. The reference's own error in its shorter type then shows
 * how far terms have cancelled. */
double rsi_measured_noise(const noise_judge *j)
{
    int against = rsi_subjects_reference(j);
    double moved = rsi_twin_error(j, 0, j->truth ? RSI_EXACT_NUDGED : RSI_NUDGED, against, fmax);
    if (moved != 0 || !j->truth || j->c->of[j->truth].max_abs >= LEAST_MASK)
        return moved;
    double own = rsi_error_of(j, 0, j->truth);
    return isfinite(own) ? own * rs_dtype_epsilon(RS_F64) / rsi_epsilon_of(j, 0) : 0;
}

double rsi_cancelled_noise(const noise_judge *j, const rsi_distance *pair)
{
    double elements = (double)j->in[pair->against].whole.count;
    return rsi_least_noise(j, pair->variant,
                           rsi_cancelled_size(j->judging, j->c, pair) * sqrt(elements));
}

/* A short type absorbs most nudges, so a few elements may come out unmoved although one rounding of
 * a term is a large part of them. The step's largest gradient shows what size the terms may be. */
bool rsi_nudges_may_have_missed(const noise_judge *j, const rsi_distance *pair)
{
    enum { FEW_ELEMENTS = 16 };
    if (j->truth || j->c->tensor->kind != RSI_GRADIENT ||
        j->in[pair->against].whole.count > FEW_ELEMENTS)
        return false;
    double moved = rsi_twin_error(j, 0, RSI_NUDGED, pair->against, fmax);
    double rounding = fmin(rsi_epsilon_of(j, pair->variant), rs_dtype_epsilon(RS_BF16)) / 2;
    return moved <= rounding * j->c->of[pair->against].l2 &&
           pair->l2 <= rounding * rsi_gradient_size(j->judging);
}

/* The norm of a few errors varies more from draw to draw than that of many. */
double rsi_coarse_margin(const rsi_assembly *of)
{
    return COARSE_MARGIN * (1 + 6 / sqrt((double)rsi_max(of->whole.count, 1)));
}

bool rsi_is_coarse(const noise_judge *j, int variant)
{
    return rsi_epsilon_of(j, variant) > 1e-10;
}

double rsi_margin_of(const noise_judge *j, int variant)
{
    double epsilon = rsi_epsilon_of(j, variant);
    if (epsilon < 1e-5)
        return rsi_is_coarse(j, variant) ? F32_MARGIN : F64_MARGIN;
    return rsi_coarse_margin(&j->in[variant]);
}

/* Two nudges may both be small by chance, so earlier steps count. They fade, and one that is far
 * above the rest counts for little, so that more steps never loosen a bound. */
double rsi_recent(double *memory, double now)
{
    const double fading = 0.9, most_growth = 4;
    now = isfinite(now) ? now : 0;
    *memory = *memory > 0 ? fmax(fading * *memory, fmin(now, most_growth * *memory)) : now;
    return fmax(now, *memory);
}

rsi_phrase rsi_size_text(double error, double norm, int digits)
{
    if (norm == 0)
        return rsi_format("%.*g", digits, error);
    double percent = 100 * error / norm;
    return percent >= 9.5 && percent < 1e9 && (digits < 3 || percent >= 999)
               ? rsi_format("%.0f%%", percent)
               : rsi_format("%.*g%%", digits, percent);
}

const char *rsi_in_norm(const noise_judge *j)
{
    return j->in[j->truth].whole.ndim ? " in norm" : "";
}
