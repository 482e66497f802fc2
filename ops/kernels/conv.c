/* Convolution on tiles of a few output rows. The inputs under each tap are laid side by side as one
 * line of a patch, which makes every inner loop contiguous whatever the stride. An output sums its
 * taps in a fixed order, so it has the same bits in whichever slice of the input it is computed. */
#include "conv.h"

#include "real.h"

enum { D, H, W };
enum { STRIP = 2 * LANES, GROUP = 4, TILE_TARGET = 128 };

typedef struct {
    int64_t first_row, rows;
    int64_t count, width; /* positions, and the same rounded up to whole strips */
} tile;

typedef struct {
    real *patch, *outputs, *row, *sums;
} workspace;

static int64_t rows_per_tile(const rsi_conv_geometry *g)
{
    return rsi_min(rsi_ceil_div(TILE_TARGET, g->out[W]), g->out[H]);
}

static tile tile_at(const rsi_conv_geometry *g, int64_t first_row)
{
    int64_t rows = rsi_min(rows_per_tile(g), g->out[H] - first_row);
    return (tile){first_row, rows, rows * g->out[W], rsi_round_up(rows * g->out[W], STRIP)};
}

static int64_t taps(const rsi_conv_geometry *g)
{
    return g->kernel[D] * g->kernel[H] * g->kernel[W];
}

/* Of the workspace's four parts; negative if one overflows. */
typedef struct {
    int64_t patch, outputs, row, sums;
} extents;

static extents extents_of(const rsi_conv_geometry *g)
{
    int64_t width = tile_at(g, 0).width;
    return (extents){rsi_product((int64_t[]){taps(g), width}, 2),
                     rsi_product((int64_t[]){g->out_channels, width}, 2),
                     rsi_round_up(g->in[W], LANES),
                     rsi_max(g->in[H] * g->in[W], g->out_channels * taps(g) * LANES)};
}

static workspace carve(const rsi_conv_geometry *g, real *scratch)
{
    extents e = extents_of(g);
    return (workspace){scratch, scratch + e.patch, scratch + e.patch + e.outputs,
                       scratch + e.patch + e.outputs + e.row};
}

static int64_t scratch_bytes(const rsi_conv_geometry *g)
{
    extents e = extents_of(g);
    return e.patch < 0 || e.outputs < 0
               ? -1
               : (e.patch + e.outputs + e.row + e.sums) * (int64_t)sizeof(real);
}

/* The input index under output `o` and tap `t` along an axis, or -1 in the padding. */
RSI_INLINE int64_t under(const rsi_conv_geometry *g, int axis, int64_t o, int64_t t)
{
    int64_t index = o * g->stride[axis] + t * g->dilation[axis] - g->before[axis];
    return index >= 0 && index < g->in[axis] ? index : -1;
}

/* The outputs of a row whose tap `t` lies inside the input, and the first such input. */
typedef struct {
    int64_t begin, end, input;
} reach;

static reach reach_of(const rsi_conv_geometry *g, int64_t t)
{
    int64_t shift = t * g->dilation[W] - g->before[W], stride = g->stride[W];
    int64_t begin = rsi_min(rsi_ceil_div(rsi_max(-shift, 0), stride), g->out[W]);
    int64_t end = rsi_min(rsi_ceil_div(rsi_max(g->in[W] - shift, 0), stride), g->out[W]);
    return (reach){begin, rsi_max(end, begin), begin < end ? begin * stride + shift : 0};
}

/* Constant strides let the compiler use shuffles. */
#define FOR_COMMON_STRIDES(loop)                                                                   \
    switch (stride) {                                                                              \
    case 1: loop(1); break;                                                                        \
    case 2: loop(2); break;                                                                        \
    case 4: loop(4); break;                                                                        \
    default: loop(stride); break;                                                                  \
    }

RSI_INLINE void pick(real *restrict line, const real *restrict row, int64_t count, int64_t stride)
{
#define PICK(step)                                                                                 \
    for (int64_t i = 0; i < count; i++)                                                            \
    line[i] = row[i * (step)]
    FOR_COMMON_STRIDES(PICK)
}

RSI_INLINE void scatter_add(real *restrict row, const real *restrict line, int64_t count,
                            int64_t stride)
{
#define SCATTER_ADD(step)                                                                          \
    for (int64_t i = 0; i < count; i++)                                                            \
    row[i * (step)] += line[i]
    FOR_COMMON_STRIDES(SCATTER_ADD)
}

/* The patch of one input channel: a line for each tap, a column for each position of the tile. */
RSI_VECTORIZED static void build_patch(const rsi_conv_job *job, const workspace *space,
                                       int64_t channel, int64_t depth, tile t)
{
    const rsi_conv_geometry *g = &job->geometry;
    if (t.count < t.width || g->padded)
        memset(space->patch, 0, (size_t)(taps(g) * t.width) * sizeof(real));
    for (int64_t kd = 0; kd < g->kernel[D]; kd++) {
        int64_t d = under(g, D, depth, kd);
        for (int64_t row = 0; d >= 0 && row < t.rows; row++) {
            for (int64_t kh = 0; kh < g->kernel[H]; kh++) {
                int64_t h = under(g, H, t.first_row + row, kh);
                if (h < 0)
                    continue;
                int64_t first = ((channel * g->in[D] + d) * g->in[H] + h) * g->in[W];
                const real *input = load(space->row, job->x, first, g->in[W]);
                real *line = space->patch + (kd * g->kernel[H] + kh) * g->kernel[W] * t.width;
                for (int64_t kw = 0; kw < g->kernel[W]; kw++, line += t.width) {
                    reach r = reach_of(g, kw);
                    pick(line + row * g->out[W] + r.begin, input + r.input, r.end - r.begin,
                         g->stride[W]);
                }
            }
        }
    }
}

/* A matrix of weights, with any strides. */
typedef struct {
    const real *data;
    int64_t row_stride, column_stride;
} weights;

RSI_INLINE void multiply_group(real *out, weights a, const real *lines, int rows, int64_t depth,
                               int64_t width)
{
    for (int64_t at = 0; at < width; at += STRIP) {
        vector low[GROUP], high[GROUP];
        for (int i = 0; i < rows; i++) {
            low[i] = *(vector *)(out + i * width + at);
            high[i] = *(vector *)(out + i * width + at + LANES);
        }
        for (int64_t k = 0; k < depth; k++) {
            const vector *line = (const vector *)(lines + k * width + at);
            for (int i = 0; i < rows; i++) {
                real weight = a.data[i * a.row_stride + k * a.column_stride];
                low[i] += weight * line[0];
                high[i] += weight * line[1];
            }
        }
        for (int i = 0; i < rows; i++) {
            *(vector *)(out + i * width + at) = low[i];
            *(vector *)(out + i * width + at + LANES) = high[i];
        }
    }
}

/* out [rows, width] += a [rows, depth] * lines [depth, width] */
RSI_VECTORIZED static void multiply(real *out, weights a, const real *lines, int64_t rows,
                                    int64_t depth, int64_t width)
{
    for (int64_t done; rows > 0; rows -= done, out += done * width, a.data += done * a.row_stride) {
        done = rows >= GROUP ? GROUP : 1;
        if (done == GROUP)
            multiply_group(out, a, lines, GROUP, depth, width);
        else
            multiply_group(out, a, lines, 1, depth, width);
    }
}

static int64_t output_index(const rsi_conv_geometry *g, int64_t sample, int64_t channel,
                            int64_t depth, tile t)
{
    return (((sample * g->out_channels + channel) * g->out[D] + depth) * g->out[H] + t.first_row) *
           g->out[W];
}

static void output_plane(void *arg, int64_t index, void *scratch)
{
    const rsi_conv_job *job = arg;
    const rsi_conv_geometry *g = &job->geometry;
    workspace space = carve(g, scratch);
    int64_t sample = index / g->out[D], depth = index % g->out[D];
    const real *bias = job->bias;

    for (int64_t first_row = 0; first_row < g->out[H]; first_row += rows_per_tile(g)) {
        tile t = tile_at(g, first_row);
        for (int64_t out = 0; out < g->out_channels; out++)
            for (int64_t i = 0; i < t.width; i++)
                space.outputs[out * t.width + i] = bias ? bias[out] : 0;
        for (int64_t in = 0; in < g->in_channels; in++) {
            build_patch(job, &space, sample * g->in_channels + in, depth, t);
            weights a = {(real *)job->weight + in * taps(g), g->in_channels * taps(g), 1};
            multiply(space.outputs, a, space.patch, g->out_channels, taps(g), t.width);
        }
        for (int64_t out = 0; out < g->out_channels; out++)
            store(job->y, output_index(g, sample, out, depth, t), space.outputs + out * t.width,
                  t.count);
    }
}

static void load_output_grad(const rsi_conv_job *job, real *outputs, int64_t sample, int64_t depth,
                             tile t)
{
    for (int64_t out = 0; out < job->geometry.out_channels; out++, outputs += t.width) {
        int64_t first = output_index(&job->geometry, sample, out, depth, t);
        rs_convert(outputs, REAL_DTYPE, rsi_element(job->y, first), job->y.dtype, t.count);
        memset(outputs + t.count, 0, (size_t)(t.width - t.count) * sizeof(real));
    }
}

/* Adds the lines of one depth tap's patch back onto the input plane that they stand for. */
RSI_VECTORIZED static void fold_patch(const rsi_conv_geometry *g, real *plane, const real *line,
                                      tile t)
{
    for (int64_t kh = 0; kh < g->kernel[H]; kh++) {
        for (int64_t kw = 0; kw < g->kernel[W]; kw++, line += t.width) {
            reach r = reach_of(g, kw);
            for (int64_t row = 0; row < t.rows; row++) {
                int64_t h = under(g, H, t.first_row + row, kh);
                if (h >= 0)
                    scatter_add(plane + h * g->in[W] + r.input, line + row * g->out[W] + r.begin,
                                r.end - r.begin, g->stride[W]);
            }
        }
    }
}

/* `index` counts the planes of x: sample, channel, depth. */
static void input_grad_plane(void *arg, int64_t index, void *scratch)
{
    const rsi_conv_job *job = arg;
    const rsi_conv_geometry *g = &job->geometry;
    workspace space = carve(g, scratch);
    int64_t d = index % g->in[D], in = index / g->in[D] % g->in_channels;
    int64_t sample = index / g->in[D] / g->in_channels;
    int64_t area = g->in[H] * g->in[W], plane_taps = g->kernel[H] * g->kernel[W];
    bool touched = false;

    for (int64_t kd = 0; kd < g->kernel[D]; kd++) {
        int64_t start = d + g->before[D] - kd * g->dilation[D], depth = start / g->stride[D];
        if (start < 0 || start % g->stride[D] != 0 || depth >= g->out[D])
            continue;
        if (!touched)
            memset(space.sums, 0, (size_t)area * sizeof(real));
        touched = true;
        weights a = {(real *)job->weight + in * taps(g) + kd * plane_taps, 1,
                     g->in_channels * taps(g)};
        for (int64_t first_row = 0; first_row < g->out[H]; first_row += rows_per_tile(g)) {
            tile t = tile_at(g, first_row);
            load_output_grad(job, space.outputs, sample, depth, t);
            memset(space.patch, 0, (size_t)(plane_taps * t.width) * sizeof(real));
            multiply(space.patch, a, space.outputs, plane_taps, g->out_channels, t.width);
            fold_patch(g, space.sums, space.patch, t);
        }
    }
    if (touched)
        store(job->x, index * area, space.sums, area);
    else
        memset(rsi_element(job->x, index * area), 0, (size_t)(area * rs_dtype_size(job->x.dtype)));
}

/* sums [channels, taps] += outputs [channels, width] * patch [taps, width], lane by lane. */
RSI_VECTORIZED static void correlate(vector *sums, const real *outputs, const real *patch,
                                     int64_t channels, int64_t lines, int64_t width)
{
    for (int64_t out = 0; out < channels; out++) {
        const vector *dy = (const vector *)(outputs + out * width);
        for (int64_t tap = 0; tap < lines; tap++) {
            const vector *line = (const vector *)(patch + tap * width);
            vector low = dy[0] * line[0], high = dy[1] * line[1];
            for (int64_t i = 2; i < width / LANES; i += 2) {
                low += dy[i] * line[i];
                high += dy[i + 1] * line[i + 1];
            }
            sums[out * lines + tap] += low + high;
        }
    }
}

static void weight_grad_channel(void *arg, int64_t in, void *scratch)
{
    const rsi_conv_job *job = arg;
    const rsi_conv_geometry *g = &job->geometry;
    workspace space = carve(g, scratch);
    memset(space.sums, 0, (size_t)(g->out_channels * taps(g)) * sizeof(vector));

    for (int64_t plane = 0; plane < g->batch * g->out[D]; plane++) {
        int64_t sample = plane / g->out[D], depth = plane % g->out[D];
        for (int64_t first_row = 0; first_row < g->out[H]; first_row += rows_per_tile(g)) {
            tile t = tile_at(g, first_row);
            build_patch(job, &space, sample * g->in_channels + in, depth, t);
            load_output_grad(job, space.outputs, sample, depth, t);
            correlate((vector *)space.sums, space.outputs, space.patch, g->out_channels, taps(g),
                      t.width);
        }
    }
    for (int64_t i = 0; i < g->out_channels * taps(g); i++) {
        real total = 0;
        for (int lane = 0; lane < LANES; lane++)
            total += space.sums[i * LANES + lane];
        ((real *)job->weight)[(i / taps(g) * g->in_channels + in) * taps(g) + i % taps(g)] = total;
    }
}

const rsi_conv_kernels RSI_PER_TYPE(rsi_conv_f32, rsi_conv_f64) = {
    scratch_bytes, output_plane, input_grad_plane, weight_grad_channel};
