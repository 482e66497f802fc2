/* Convolution on tiles of a few output rows. The inputs under each tap are laid side by side as one
 * line of a patch, which makes every inner loop contiguous whatever the stride. An output sums its
 * taps in a fixed order, so it has the same bits in whichever slice of the input it is computed. */
#include "conv.h"

#include "float_bits.h"
#include "real.h"

enum { D, H, W };
enum { STRIP = 2 * LANES, GROUP = 4, TILE_TARGET = 128 };

typedef struct {
    int64_t first_row, rows;
    int64_t count, width; /* positions, and the same rounded up to whole strips */
} tile;

/* A row of the input is dealt into phases, so that the inputs under one tap lie side by side. With
 * a stride of 3, the row 0 1 2 3 4 5 6 7 becomes 0 3 6, 1 4 7, 2 5. */
typedef struct {
    int64_t count, length;
} phases;

/* The outputs of a row whose tap lies inside the input, and where the phases hold its first input.
 */
typedef struct {
    int64_t begin, count, input;
} reach;

typedef struct {
    phases phases;
    reach *reaches; /* for each tap along the width */
    real *patch, *outputs, *row, *dealt_row, *sums;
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

static phases phases_of(const rsi_conv_geometry *g)
{
    return (phases){rsi_min(g->stride[W], g->in[W]), rsi_ceil_div(g->in[W], g->stride[W])};
}

static reach reach_of(const rsi_conv_geometry *g, int64_t t)
{
    int64_t shift = t * g->dilation[W] - g->before[W], stride = g->stride[W];
    int64_t begin = rsi_min(rsi_ceil_div(rsi_max(-shift, 0), stride), g->out[W]);
    int64_t end = rsi_min(rsi_ceil_div(rsi_max(g->in[W] - shift, 0), stride), g->out[W]);
    int64_t input = begin < end ? begin * stride + shift : 0;
    return (reach){begin, rsi_max(end - begin, 0),
                   input % stride * phases_of(g).length + input / stride};
}

/* Of the workspace's parts, in whole strips; negative if one overflows. */
typedef struct {
    int64_t patch, outputs, row, sums;
} extents;

static extents extents_of(const rsi_conv_geometry *g)
{
    int64_t width = tile_at(g, 0).width, row = phases_of(g).count * phases_of(g).length;
    int64_t sums = rsi_max(g->in[H] * row, g->out_channels * taps(g) * LANES);
    return (extents){rsi_product((int64_t[]){taps(g), width}, 2),
                     rsi_product((int64_t[]){g->out_channels, width}, 2), rsi_round_up(row, STRIP),
                     rsi_round_up(sums, STRIP)};
}

static workspace carve(const rsi_conv_geometry *g, real *scratch)
{
    extents e = extents_of(g);
    workspace space = {.phases = phases_of(g), .patch = scratch};
    space.outputs = space.patch + e.patch;
    space.row = space.outputs + e.outputs;
    space.dealt_row = space.row + e.row;
    space.sums = space.dealt_row + e.row;
    space.reaches = (reach *)(space.sums + e.sums);
    for (int64_t t = 0; t < g->kernel[W]; t++)
        space.reaches[t] = reach_of(g, t);
    memset(space.row, 0, (size_t)e.row * sizeof(real)); /* the last phases may be short */
    return space;
}

static int64_t scratch_bytes(const rsi_conv_geometry *g)
{
    extents e = extents_of(g);
    if (e.patch < 0 || e.outputs < 0)
        return -1;
    return (e.patch + e.outputs + 2 * e.row + e.sums) * (int64_t)sizeof(real) +
           g->kernel[W] * (int64_t)sizeof(reach);
}

/* The input index under output `o` and tap `t` along an axis, or -1 in the padding. */
RSI_INLINE int64_t under(const rsi_conv_geometry *g, int axis, int64_t o, int64_t t)
{
    int64_t index = o * g->stride[axis] + t * g->dilation[axis] - g->before[axis];
    return index >= 0 && index < g->in[axis] ? index : -1;
}

/* These two are a row of `real`, or of bf16, which is worth a pass less. */
RSI_INLINE void deal_into(real *restrict dealt, const void *restrict row, bool is_bf16,
                          int64_t count, int64_t length)
{
    for (int64_t i = 0; i < length; i++)
        for (int64_t phase = 0; phase < count; phase++)
            dealt[phase * length + i] =
                is_bf16 ? rsi_from_bf16(((const uint16_t *)row)[i * count + phase])
                        : ((const real *)row)[i * count + phase];
}

RSI_INLINE void collect_from(void *restrict row, const real *restrict dealt, bool is_bf16,
                             int64_t count, int64_t length)
{
    for (int64_t i = 0; i < length; i++)
        for (int64_t phase = 0; phase < count; phase++)
            if (is_bf16)
                ((uint16_t *)row)[i * count + phase] =
                    rsi_to_bf16((float)dealt[phase * length + i]);
            else
                ((real *)row)[i * count + phase] = dealt[phase * length + i];
}

/* A constant number of phases lets the compiler use shuffles. */
#define BY_PHASES(move, to, from, is_bf16, of)                                                     \
    switch ((of).count) {                                                                          \
    case 1: move(to, from, is_bf16, 1, (of).length); break;                                        \
    case 2: move(to, from, is_bf16, 2, (of).length); break;                                        \
    case 4: move(to, from, is_bf16, 4, (of).length); break;                                        \
    default: move(to, from, is_bf16, (of).count, (of).length); break;                              \
    }

RSI_INLINE bool has_whole_phases_of_bf16(const rsi_conv_job *job, const workspace *space)
{
    return REAL_DTYPE == RS_F32 && job->x.dtype == RS_BF16 &&
           space->phases.count * space->phases.length == job->geometry.in[W];
}

RSI_INLINE const real *dealt_input(const rsi_conv_job *job, const workspace *space, int64_t first)
{
    int64_t width = job->geometry.in[W];
    if (space->phases.count == 1)
        return load(space->row, job->x, first, width);
    if (has_whole_phases_of_bf16(job, space)) {
        BY_PHASES(deal_into, space->dealt_row, (uint16_t *)job->x.data + first, true, space->phases)
    } else {
        rs_convert(space->row, REAL_DTYPE, rsi_element(job->x, first), job->x.dtype, width);
        BY_PHASES(deal_into, space->dealt_row, space->row, false, space->phases)
    }
    return space->dealt_row;
}

/* Rows are too short and too far apart for the processor to foresee the next. */
RSI_INLINE void prefetch(const char *row, int64_t bytes)
{
    for (int64_t at = 0; at < bytes; at += RSI_CACHE_LINE)
        __builtin_prefetch(row + at);
}

/* The patch of one input channel: a line for each tap, a column for each position of the tile. The
 * next patch will lie `ahead` elements further on in x. */
RSI_VECTORIZED static void build_patch(const rsi_conv_job *job, const workspace *space,
                                       int64_t channel, int64_t depth, tile t, int64_t ahead)
{
    const rsi_conv_geometry *g = &job->geometry;
    int64_t last_row = (g->batch * g->in_channels * g->in[D] * g->in[H] - 1) * g->in[W];
    int64_t size = rs_dtype_size(job->x.dtype);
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
                prefetch((char *)job->x.data + rsi_min(first + ahead, last_row) * size,
                         g->in[W] * size);
                const real *input = dealt_input(job, space, first);
                real *line = space->patch + (kd * g->kernel[H] + kh) * g->kernel[W] * t.width;
                for (int64_t kw = 0; kw < g->kernel[W]; kw++, line += t.width) {
                    reach r = space->reaches[kw];
                    memcpy(line + row * g->out[W] + r.begin, input + r.input,
                           (size_t)r.count * sizeof(real));
                }
            }
        }
    }
}

/* A loop over a strip, which the compiler turns into as few vectors as the CPU needs. */
#define EACH_LANE(step) _Pragma("GCC unroll 1") for (int lane = 0; lane < STRIP; lane++)(step)

/* A matrix of weights, with any strides. */
typedef struct {
    const real *data;
    int64_t row_stride, column_stride;
} weights;

RSI_INLINE void multiply_group(real *restrict out, weights a, const real *restrict lines, int rows,
                               int64_t depth, int64_t width)
{
    for (int64_t at = 0; at < width; at += STRIP) {
        real sums[GROUP][STRIP];
        for (int i = 0; i < rows; i++)
            EACH_LANE(sums[i][lane] = out[i * width + at + lane]);
        for (int64_t k = 0; k < depth; k++) {
#pragma GCC unroll 4
            for (int i = 0; i < rows; i++) {
                real weight = a.data[i * a.row_stride + k * a.column_stride];
                EACH_LANE(sums[i][lane] += weight * lines[k * width + at + lane]);
            }
        }
        for (int i = 0; i < rows; i++)
            EACH_LANE(out[i * width + at + lane] = sums[i][lane]);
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
            build_patch(job, &space, sample * g->in_channels + in, depth, t,
                        g->in[D] * g->in[H] * g->in[W]);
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

RSI_INLINE void add_line(real *restrict row, const real *restrict line, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        row[i] += line[i];
}

/* Adds the lines of one depth tap's patch back onto the input plane that they stand for, whose rows
 * are in phases. */
RSI_VECTORIZED static void fold_patch(const rsi_conv_geometry *g, const workspace *space, tile t)
{
    const real *line = space->patch;
    int64_t row_length = space->phases.count * space->phases.length;
    for (int64_t kh = 0; kh < g->kernel[H]; kh++) {
        for (int64_t kw = 0; kw < g->kernel[W]; kw++, line += t.width) {
            reach r = space->reaches[kw];
            for (int64_t row = 0; row < t.rows; row++) {
                int64_t h = under(g, H, t.first_row + row, kh);
                if (h >= 0)
                    add_line(space->sums + h * row_length + r.input,
                             line + row * g->out[W] + r.begin, r.count);
            }
        }
    }
}

RSI_VECTORIZED static void store_plane(const rsi_conv_job *job, const workspace *space,
                                       int64_t index)
{
    const rsi_conv_geometry *g = &job->geometry;
    int64_t row_length = space->phases.count * space->phases.length;
    for (int64_t h = 0; h < g->in[H]; h++) {
        int64_t first = (index * g->in[H] + h) * g->in[W];
        const real *dealt = space->sums + h * row_length;
        if (has_whole_phases_of_bf16(job, space)) {
            BY_PHASES(collect_from, (uint16_t *)job->x.data + first, dealt, true, space->phases)
        } else {
            BY_PHASES(collect_from, space->row, dealt, false, space->phases)
            store(job->x, first, space->row, g->in[W]);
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
            memset(space.sums, 0,
                   (size_t)(g->in[H] * space.phases.count * space.phases.length) * sizeof(real));
        touched = true;
        weights a = {(real *)job->weight + in * taps(g) + kd * plane_taps, 1,
                     g->in_channels * taps(g)};
        for (int64_t first_row = 0; first_row < g->out[H]; first_row += rows_per_tile(g)) {
            tile t = tile_at(g, first_row);
            load_output_grad(job, space.outputs, sample, depth, t);
            memset(space.patch, 0, (size_t)(plane_taps * t.width) * sizeof(real));
            multiply(space.patch, a, space.outputs, plane_taps, g->out_channels, t.width);
            fold_patch(g, &space, t);
        }
    }
    if (touched)
        store_plane(job, &space, index);
    else
        memset(rsi_element(job->x, index * area), 0, (size_t)(area * rs_dtype_size(job->x.dtype)));
}

/* sums [channels, taps] += outputs [channels, width] * patch [taps, width], lane by lane. */
RSI_VECTORIZED static void correlate(real *restrict sums, const real *outputs, const real *patch,
                                     int64_t channels, int64_t lines, int64_t width)
{
    for (int64_t out = 0; out < channels; out++) {
        const real *dy = outputs + out * width;
        for (const real *line = patch; line < patch + lines * width; line += width) {
            real strip[STRIP];
            EACH_LANE(strip[lane] = dy[lane] * line[lane]);
            for (int64_t at = STRIP; at < width; at += STRIP)
                EACH_LANE(strip[lane] += dy[at + lane] * line[at + lane]);
            *(vector *)sums += *(vector *)strip + *(vector *)(strip + LANES);
            sums += LANES;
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
            build_patch(job, &space, sample * g->in_channels + in, depth, t,
                        t.rows * g->stride[H] * g->in[W]);
            load_output_grad(job, space.outputs, sample, depth, t);
            correlate(space.sums, space.outputs, space.patch, g->out_channels, taps(g), t.width);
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
