#include "transformer_kernels.h"

#include "real.h"

/* Returns the reciprocal of the standard deviation. */
RSI_INLINE real standardize(const rsi_norm_job *job, real *unit, const real *x)
{
    int64_t width = job->width;
    real mean = job->centred ? sum(x, width) / (real)width : 0;
    for (int64_t i = 0; i < width; i++)
        unit[i] = x[i] - mean;
    real scale = 1 / real_sqrt(dot(unit, unit, width) / (real)width + (real)job->eps);
    for (int64_t i = 0; i < width; i++)
        unit[i] *= scale;
    return scale;
}

RSI_VECTORIZED static void layer_norm(const rsi_norm_job *job, void *scratch)
{
    int64_t width = job->width;
    real *restrict unit = scratch, *restrict result = unit + width, *buffer = result + width;
    const real *weight = job->weight, *bias = job->bias;
    for (int64_t at = 0; at < job->rows * width; at += width) {
        real scale = standardize(job, unit, load(buffer, job->x, at, width));
        if (!job->sums) {
            for (int64_t i = 0; i < width; i++)
                result[i] = bias ? unit[i] * weight[i] + bias[i] : unit[i] * weight[i];
            store(job->y, at, result, width);
            continue;
        }
        const real *dy = load(buffer, job->y, at, width);
        real *restrict sums = job->sums;
        for (int64_t i = 0; i < width; i++) {
            sums[i] += dy[i] * unit[i];
            sums[width + i] += dy[i];
            result[i] = dy[i] * weight[i];
        }
        /* Moving x along the mean, or along itself, changes nothing; take those parts out. */
        real along_mean = job->centred ? sum(result, width) / (real)width : 0,
             along_unit = dot(result, unit, width) / (real)width;
        for (int64_t i = 0; i < width; i++)
            result[i] = scale * (result[i] - along_mean - unit[i] * along_unit);
        store(job->dx, at, result, width);
    }
}

/* One head of one sample. Keys and values are held transposed, [d, positions], so that every inner
 * loop runs over positions; rows are padded with zeros to whole vectors. Backward computes the
 * probabilities again, so nothing of size seq * seq is ever kept. */

typedef struct {
    int64_t size, stride;
    real *keys, *values, *key_grads, *value_grads;
    real *probabilities, *kept, *slopes; /* of one query; `kept` is the dropout's factor */
    real *row;                           /* q, k, v and dy of one position */
} head;

static int64_t attention_scratch_bytes(const rsi_attention_job *job)
{
    return ((4 * job->head_size + 3) * rsi_round_up(job->seq, LANES) + 4 * job->head_size) *
           (int64_t)sizeof(real);
}

/* out[j] = the sum over d of factors[d] * matrix[d, j] */
RSI_INLINE void combine_rows(real *out, const head *h, const real *matrix, const real *factors,
                             int64_t count)
{
    for (int64_t j = 0; j < count; j += LANES) {
        vector total = {0};
        for (int64_t d = 0; d < h->size; d++)
            total += factors[d] * *(const vector *)(matrix + d * h->stride + j);
        *(vector *)(out + j) = total;
    }
}

/* out[d] = the sum over j of matrix[d, j] * weights[j] */
RSI_INLINE void weigh_columns(real *out, const head *h, const real *matrix, const real *weights,
                              int64_t count)
{
    for (int64_t d = 0; d < h->size; d++) {
        vector lanes = {0};
        for (int64_t j = 0; j < count; j += LANES)
            lanes += *(const vector *)(matrix + d * h->stride + j) * *(const vector *)(weights + j);
        out[d] = 0;
        for (int lane = 0; lane < LANES / 2; lane++)
            out[d] += lanes[lane] + lanes[lane + LANES / 2];
    }
}

/* matrix[d, j] += factors[d] * weights[j] */
RSI_INLINE void add_outer(real *matrix, const head *h, const real *factors, const real *weights,
                          int64_t count)
{
    for (int64_t d = 0; d < h->size; d++)
        for (int64_t j = 0; j < count; j += LANES)
            *(vector *)(matrix + d * h->stride + j) += factors[d] * *(const vector *)(weights + j);
}

RSI_INLINE void softmax(real *scores, int64_t seen, int64_t count)
{
    real top = scores[0];
    for (int64_t j = 1; j < seen; j++)
        top = scores[j] > top ? scores[j] : top;
    for (int64_t j = 0; j < count; j++)
        scores[j] = real_exp(scores[j] - top);
    for (int64_t j = seen; j < count; j++)
        scores[j] = 0;
    real share = 1 / sum(scores, count);
    for (int64_t j = 0; j < count; j++)
        scores[j] *= share;
}

static void draw_mask(const rsi_attention_job *job, real *kept, int64_t first, int64_t seen)
{
    float draws[RSI_RANDOM_BLOCK];
    for (int64_t at = 0; at < seen; at += RSI_RANDOM_BLOCK) {
        int64_t length = rsi_min(RSI_RANDOM_BLOCK, seen - at);
        rsi_random_uniform(&job->key, first + at, length, 0, 1, draws);
        for (int64_t j = 0; j < length; j++)
            kept[at + j] = draws[j] < job->dropout ? 0 : (real)(1 / (1 - job->dropout));
    }
}

/* Leaves the gradient of the scaled query in its place. */
RSI_INLINE void attend_backward(const head *h, real *query, const real *dy, int64_t count)
{
    combine_rows(h->slopes, h, h->values, dy, count);
    for (int64_t j = 0; j < count; j++)
        h->slopes[j] *= h->kept[j];
    real mean = dot(h->slopes, h->probabilities, count);
    for (int64_t j = 0; j < count; j++) {
        h->slopes[j] = h->probabilities[j] * (h->slopes[j] - mean);
        h->probabilities[j] *= h->kept[j];
    }
    add_outer(h->value_grads, h, dy, h->probabilities, count);
    add_outer(h->key_grads, h, query, h->slopes, count);
    weigh_columns(query, h, h->keys, h->slopes, count);
}

/* A head's positions lie far apart. */
static void prefetch_position(const rsi_attention_job *job, int64_t at)
{
    int64_t bytes = job->head_size * rs_dtype_size(job->qkv.dtype);
    rsi_prefetch(rsi_element(job->qkv, 3 * at), 3 * bytes);
    rsi_prefetch(rsi_element(job->y, at), bytes);
}

RSI_VECTORIZED static void attention(void *arg, int64_t index, void *scratch)
{
    const rsi_attention_job *job = arg;
    int64_t size = job->head_size, stride = rsi_round_up(job->seq, LANES),
            per_position = job->batch * job->heads;
    real *matrices = memset(scratch, 0, (size_t)attention_scratch_bytes(job)),
         *lines = matrices + 4 * size * stride;
    head h = {size,
              stride,
              matrices,
              matrices + size * stride,
              matrices + 2 * size * stride,
              matrices + 3 * size * stride,
              lines,
              lines + stride,
              lines + 2 * stride,
              lines + 3 * stride};
    int64_t mask_row = ((job->first_sample + index / job->heads) * job->all_heads +
                        job->first_head + index % job->heads) *
                       job->seq;
    real scale = 1 / real_sqrt((real)size), *query = h.row;
    for (int64_t j = 0; j < stride; j++)
        h.kept[j] = 1;

    for (int64_t i = 0; i < job->seq; i++) {
        int64_t at = (i * per_position + index) * size, count = rsi_round_up(i + 1, LANES);
        if (i + 2 < job->seq)
            prefetch_position(job, at + 2 * per_position * size);
        rs_convert(h.row, REAL_DTYPE, rsi_element(job->qkv, 3 * at), job->qkv.dtype, 3 * size);
        for (int64_t d = 0; d < size; d++) {
            query[d] *= scale;
            h.keys[d * stride + i] = h.row[size + d];
            h.values[d * stride + i] = h.row[2 * size + d];
        }
        combine_rows(h.probabilities, &h, h.keys, query, count);
        softmax(h.probabilities, i + 1, count);
        if (job->dropout > 0)
            draw_mask(job, h.kept, (mask_row + i) * job->seq, i + 1);

        if (job->dqkv.data) {
            attend_backward(&h, query, load(h.row + 3 * size, job->y, at, size), count);
            for (int64_t d = 0; d < size; d++)
                query[d] *= scale;
            store(job->dqkv, 3 * at, query, size);
        } else {
            for (int64_t j = 0; j < count; j++)
                h.probabilities[j] *= h.kept[j];
            weigh_columns(h.row, &h, h.values, h.probabilities, count);
            store(job->y, at, h.row, size);
        }
    }
    for (int64_t i = 0; job->dqkv.data && i < job->seq; i++) {
        for (int64_t d = 0; d < 2 * size; d++) /* the values' follow the keys' */
            h.row[d] = h.key_grads[d * stride + i];
        store(job->dqkv, (3 * (i * per_position + index) + 1) * size, h.row, 2 * size);
    }
}

const rsi_transformer_kernels RSI_PER_TYPE(rsi_transformer_f32, rsi_transformer_f64) = {
    layer_norm, attention_scratch_bytes, attention};
