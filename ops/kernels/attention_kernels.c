/* A task is one key head of one sample, with the query heads that share it. Queries go a block at a
 * time and backward computes their probabilities again, so nothing of queries * keys is kept. */
#include "attention_kernels.h"

#include <cblas.h>

#include "real.h"

enum { QUERIES = 64 };

typedef struct {
    real *keys, *values, *key_grads, *value_grads; /* [keys, size] */
    real *queries, *results;      /* [count, size]; results are y, or dy and then dq */
    real *probabilities, *slopes; /* [count, seen] */

    /* The block in hand */
    int64_t first, count; /* its queries */
    int64_t seen;         /* how many keys the last of them sees */
    int64_t row,
        stride; /* where the first is in [queries, batch, heads], and how far on the next */
} workspace;

static int64_t scratch_bytes(const rsi_qkv_job *job)
{
    int64_t count = rsi_min(job->queries, QUERIES);
    return (4 * job->keys * job->size + 2 * count * (job->size + job->keys)) *
           (int64_t)sizeof(real);
}

/* c [m, n] = alpha * a * b + beta * c, after the transposes that `how` names. */
static void multiply(const char *how, int64_t m, int64_t n, int64_t k, real alpha, const real *a,
                     const real *b, real beta, real *c)
{
    bool a_turned = how[0] == 'T', b_turned = how[1] == 'T';
    RSI_PER_TYPE(cblas_sgemm, cblas_dgemm)
    (CblasRowMajor, a_turned ? CblasTrans : CblasNoTrans, b_turned ? CblasTrans : CblasNoTrans,
     (int)m, (int)n, (int)k, alpha, a, (int)(a_turned ? m : k), b, (int)(b_turned ? k : n), beta, c,
     (int)n);
}

static void load_rows(real *rows, rsi_array array, int64_t first, int64_t stride, int64_t count,
                      int64_t size)
{
    for (int64_t i = 0; i < count; i++)
        rs_convert(rows + i * size, REAL_DTYPE, rsi_element(array, (first + i * stride) * size),
                   array.dtype, size);
}

static void store_rows(rsi_array array, int64_t first, int64_t stride, const real *rows,
                       int64_t count, int64_t size)
{
    for (int64_t i = 0; i < count; i++)
        store(array, (first + i * stride) * size, rows + i * size, size);
}

static real value_at(rsi_array array, int64_t index)
{
    real value;
    return *load(&value, array, index, 1);
}

static int64_t seen_by(const rsi_qkv_job *job, int64_t query)
{
    return job->causal ? rsi_min(query + 1, job->keys) : job->keys;
}

/* e^(score - shift), and 0 for the keys from `seen` on. */
RSI_INLINE void exponentiate(real *scores, real shift, int64_t seen, int64_t length)
{
    for (int64_t j = 0; j < rsi_min(rsi_round_up(seen, LANES), length); j++)
        scores[j] = real_exp(scores[j] - shift);
    for (int64_t j = seen; j < length; j++)
        scores[j] = 0;
}

RSI_VECTORIZED static void forward(const rsi_qkv_job *job, const workspace *w)
{
    for (int64_t i = 0; i < w->count; i++) {
        real *scores = w->probabilities + i * w->seen, top = scores[0];
        int64_t seen = seen_by(job, w->first + i);
        for (int64_t j = 1; j < seen; j++)
            top = scores[j] > top ? scores[j] : top;
        exponentiate(scores, top, seen, w->seen);
        real total = sum(scores, w->seen), share = 1 / total, lse = top + (real)log(total);
        for (int64_t j = 0; j < w->seen; j++)
            scores[j] *= share;
        store(job->lse, w->row + i * w->stride, &lse, 1);
    }
    multiply("NN", w->count, job->size, w->seen, 1, w->probabilities, w->values, 0, w->results);
    store_rows(job->y, w->row, w->stride, w->results, w->count, job->size);
}

/* A score's gradient is its probability times how far its slope, dy . v, is above the mean. */
RSI_VECTORIZED static void backward(const rsi_qkv_job *job, const workspace *w, real scale)
{
    load_rows(w->results, job->y, w->row, w->stride, w->count, job->size);
    multiply("NT", w->count, w->seen, job->size, 1, w->results, w->values, 0, w->slopes);
    for (int64_t i = 0; i < w->count; i++) {
        int64_t row = w->row + i * w->stride;
        real *p = w->probabilities + i * w->seen, *slopes = w->slopes + i * w->seen;
        exponentiate(p, value_at(job->lse, row), seen_by(job, w->first + i), w->seen);
        real mean = job->mean_slope.data ? value_at(job->mean_slope, row)
                                         : dot(p, slopes, w->seen) / sum(p, w->seen);
        mean -= job->dlse.data ? value_at(job->dlse, row) : 0;
        for (int64_t j = 0; j < w->seen; j++)
            slopes[j] = p[j] * (slopes[j] - mean);
    }
    multiply("TN", w->seen, job->size, w->count, 1, w->probabilities, w->results, 1,
             w->value_grads);
    multiply("TN", w->seen, job->size, w->count, scale, w->slopes, w->queries, 1, w->key_grads);
    multiply("NN", w->count, job->size, w->seen, scale, w->slopes, w->keys, 0, w->results);
    store_rows(job->dq, w->row, w->stride, w->results, w->count, job->size);
}

static void attend(void *arg, int64_t index, void *scratch)
{
    const rsi_qkv_job *job = arg;
    int64_t size = job->size, most = rsi_min(job->queries, QUERIES),
            sharing = job->heads / job->kv_heads;
    int64_t kv_stride = job->batch * job->kv_heads;
    workspace w = {.keys = scratch, .stride = job->batch * job->heads};
    w.values = w.keys + job->keys * size;
    w.key_grads = w.values + job->keys * size;
    w.value_grads = w.key_grads + job->keys * size;
    w.queries = w.value_grads + job->keys * size;
    w.results = w.queries + most * size;
    w.probabilities = w.results + most * size;
    w.slopes = w.probabilities + most * job->keys;
    real scale = 1 / real_sqrt((real)size);

    load_rows(w.keys, job->k, index, kv_stride, job->keys, size);
    load_rows(w.values, job->v, index, kv_stride, job->keys, size);
    if (job->dq.data)
        memset(w.key_grads, 0, (size_t)(2 * job->keys * size) * sizeof(real));
    for (int64_t head = index * sharing; head < (index + 1) * sharing; head++) {
        for (w.first = 0; w.first < job->queries; w.first += QUERIES) {
            w.count = rsi_min(QUERIES, job->queries - w.first);
            w.seen = seen_by(job, w.first + w.count - 1);
            w.row = w.first * w.stride + head;
            load_rows(w.queries, job->q, w.row, w.stride, w.count, size);
            multiply("NT", w.count, w.seen, size, scale, w.queries, w.keys, 0, w.probabilities);
            if (job->dq.data)
                backward(job, &w, scale);
            else
                forward(job, &w);
        }
    }
    if (job->dq.data) {
        store_rows(job->dk, index, kv_stride, w.key_grads, job->keys, size);
        store_rows(job->dv, index, kv_stride, w.value_grads, job->keys, size);
    }
}

/* The angles are in f64, since a late position times a frequency has few digits left in f32. */
RSI_VECTORIZED static void turn(void *arg, int64_t position, void *scratch)
{
    const rsi_rotary_job *job = arg;
    int64_t size = job->size, half = size / 2;
    real *cosines = scratch, *sines = cosines + half,
         *buffer = sines + half, *restrict y = buffer + size;
    double angle = job->direction * (double)job->positions[position],
           ratio = pow(job->base, -1 / (double)half);
    for (int64_t i = 0; i < half; i++) {
        cosines[i] = (real)cos(angle);
        sines[i] = (real)sin(angle);
        angle *= ratio;
    }
    for (int64_t row = position * job->rows; row < (position + 1) * job->rows; row++) {
        const real *x = load(buffer, job->x, row * size, size);
        for (int64_t i = 0; i < half; i++) {
            y[i] = x[i] * cosines[i] - x[half + i] * sines[i];
            y[half + i] = x[half + i] * cosines[i] + x[i] * sines[i];
        }
        store(job->y, row * size, y, size);
    }
}

const rsi_attention_kernels RSI_PER_TYPE(rsi_attention_f32, rsi_attention_f64) = {scratch_bytes,
                                                                                  attend, turn};
