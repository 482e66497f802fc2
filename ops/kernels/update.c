#include "update.h"

#include "real.h"

RSI_VECTORIZED static void sgd_block(const rsi_update *u, real *restrict p, const real *restrict g,
                                     real *restrict velocity, int64_t count)
{
    real lr = (real)u->lr, decay = (real)u->weight_decay, momentum = (real)u->momentum;
    for (int64_t i = 0; i < count; i++) {
        real step = decay != 0 ? g[i] + decay * p[i] : g[i];
        if (velocity)
            step = velocity[i] = momentum * velocity[i] + step;
        p[i] -= lr * step;
    }
}

/* They undo the moments' bias towards their start at zero. */
typedef struct {
    real step_size, unbias;
} corrections;

static corrections corrections_of(const rsi_update *u)
{
    return (corrections){(real)(u->lr / (1 - pow(u->beta1, (double)u->step))),
                         (real)(1 / sqrt(1 - pow(u->beta2, (double)u->step)))};
}

RSI_VECTORIZED static void adam_block(const rsi_update *u, corrections c, real *restrict p,
                                      const real *restrict g, real *restrict m, real *restrict v,
                                      int64_t count)
{
    real shrink = (real)(u->decoupled_decay ? 1 - u->lr * u->weight_decay : 1);
    real decay = (real)(u->decoupled_decay ? 0 : u->weight_decay);
    real gain1 = (real)(1 - u->beta1), beta2 = (real)u->beta2, gain2 = (real)(1 - u->beta2);
    real eps = (real)u->eps;
    for (int64_t i = 0; i < count; i++) {
        real grad = decay != 0 ? g[i] + decay * p[i] : g[i];
        m[i] += gain1 * (grad - m[i]);
        v[i] = beta2 * v[i] + gain2 * grad * grad;
        p[i] = p[i] * shrink - c.step_size * m[i] / (real_sqrt(v[i]) * c.unbias + eps);
    }
}

static void apply(const rsi_update *u, int64_t first, int64_t count)
{
    enum { PIECE = 128 }; /* short, so that all five arrays keep arriving */
    _Alignas(RSI_CACHE_LINE) real buffers[4][PIECE];
    const rsi_array arrays[] = {u->param, u->grad, u->first, u->second, u->rounded};
    corrections c = u->second.data ? corrections_of(u) : (corrections){0};
    for (int64_t at = first; at < first + count; at += PIECE) {
        int64_t length = rsi_min(PIECE, first + count - at);
        for (int i = 0; i < RSI_COUNT(arrays); i++)
            rsi_prefetch_after(arrays[i], at, length);
        real *p = load(buffers[0], u->param, at, length),
             *g = load(buffers[1], u->grad, at, length);
        real *m = u->first.data ? load(buffers[2], u->first, at, length) : NULL;
        real *v = u->second.data ? load(buffers[3], u->second, at, length) : NULL;
        if (m && v)
            adam_block(u, c, p, g, m, v, length);
        else
            sgd_block(u, p, g, m, length);
        store(u->param, at, p, length);
        if (m)
            store(u->first, at, m, length);
        if (v)
            store(u->second, at, v, length);
        if (u->rounded.data)
            store(u->rounded, at, p, length);
    }
}

const rsi_update_kernels RSI_PER_TYPE(rsi_update_f32, rsi_update_f64) = {apply};
