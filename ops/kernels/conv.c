/* Convolution on tiles of a few output rows. The inputs under each tap are laid side by side as one
 * line of a patch, which makes every inner loop contiguous whatever the stride. An output sums its
 * taps in a fixed order, so it has the same bits in whichever slice of the input it is computed. */
#include "conv.h"

#include "phases.h"

enum { D, H, W };
enum { STRIP = 2 * LANES, GROUP = 4, TILE_TARGET = 128 };

typedef struct {
    int64_t first_row, rows;
    int64_t count, width; /* positions, and the same rounded up to whole strips */
} tile;

/* The outputs of a row whose tap lies inside the input, and the first such input, once dealt. */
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

static phases row_phases(const rsi_conv_geometry *g)
{
    return phases_of(g->in[W], g->stride[W]);
}

static reach reach_of(const rsi_conv_geometry *g, int64_t t)
{
    int64_t shift = t * g->dilation[W] - g->before[W], stride = g->stride[W];
    int64_t begin = rsi_min(rsi_ceil_div(rsi_max(-shift, 0), stride), g->out[W]);
    int64_t end = rsi_min(rsi_ceil_div(rsi_max(g->in[W] - shift, 0), stride), g->out[W]);
    int64_t input = begin < end ? begin * stride + shift : 0;
    return (reach){begin, rsi_max(end - begin, 0),
                   input % stride * row_phases(g).length + input / stride};
}

/* Of the workspace's parts, in whole strips; negative if one overflows. */
typedef struct {
    int64_t patch, outputs, row, sums;
} extents;

static extents extents_of(const rsi_conv_geometry *g)
{
    int64_t width = tile_at(g, 0).width, row = dealt_size(row_phases(g));
    int64_t sums = rsi_max(g->in[H] * row, g->out_channels * taps(g) * LANES);
    return (extents){rsi_product((int64_t[]){taps(g), width}, 2),
                     rsi_product((int64_t[]){g->out_channels, width}, 2), rsi_round_up(row, STRIP),
                     rsi_round_up(sums, STRIP)};
}

static workspace carve(const rsi_conv_geometry *g, real *scratch)
{
    extents e = extents_of(g);
    workspace space = {.phases = row_phases(g), .patch = scratch};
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
                int64_t next = rsi_min(rsi_max(first + ahead, 0), last_row);
                prefetch((char *)job->x.data + next * size, g->in[W] * size);
                const real *input =
                    load_dealt(space->dealt_row, space->row, job->x, first, space->phases);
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

/* How far on in x the inputs lie, this many output rows further down. */
static int64_t rows_below(const rsi_conv_geometry *g, int64_t rows)
{
    return rows * g->stride[H] * g->in[W];
}

static void output_plane(void *arg, int64_t index, void *scratch)
{
    const rsi_conv_job *job = arg;
    const rsi_conv_geometry *g = &job->geometry;
    workspace space = carve(g, scratch);
    int64_t sample = index / g->out[D], depth = index % g->out[D];
    int64_t volume = g->in[D] * g->in[H] * g->in[W];
    const real *bias = job->bias;

    for (int64_t first_row = 0; first_row < g->out[H]; first_row += rows_per_tile(g)) {
        tile t = tile_at(g, first_row);
        for (int64_t out = 0; out < g->out_channels; out++)
            for (int64_t i = 0; i < t.width; i++)
                space.outputs[out * t.width + i] = bias ? bias[out] : 0;
        for (int64_t in = 0; in < g->in_channels; in++) {
            int64_t ahead = in + 1 < g->in_channels ? volume : rows_below(g, t.rows) - in * volume;
            build_patch(job, &space, sample * g->in_channels + in, depth, t, ahead);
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
    int64_t row_length = dealt_size(space->phases);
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
    for (int64_t h = 0; h < g->in[H]; h++)
        store_dealt(job->x, (index * g->in[H] + h) * g->in[W],
                    space->sums + h * dealt_size(space->phases), space->row, space->phases);
}

/* A plane is stored only after its last tile, so each tile fetches its share of it. */
static void prefetch_for_store(const rsi_conv_job *job, int64_t index, tile t)
{
    const rsi_conv_geometry *g = &job->geometry;
    int64_t top = t.first_row * g->in[H] / g->out[H],
            end = (t.first_row + t.rows) * g->in[H] / g->out[H];
    prefetch(rsi_element(job->x, (index * g->in[H] + top) * g->in[W]),
             (end - top) * g->in[W] * rs_dtype_size(job->x.dtype));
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
            memset(space.sums, 0, (size_t)(g->in[H] * dealt_size(space.phases)) * sizeof(real));
        touched = true;
        weights a = {(real *)job->weight + in * taps(g) + kd * plane_taps, 1,
                     g->in_channels * taps(g)};
        for (int64_t first_row = 0; first_row < g->out[H]; first_row += rows_per_tile(g)) {
            tile t = tile_at(g, first_row);
            prefetch_for_store(job, index, t);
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
            int64_t ahead = first_row + t.rows < g->out[H]
                                ? rows_below(g, t.rows)
                                : g->stride[D] * g->in[H] * g->in[W] - rows_below(g, first_row);
            build_patch(job, &space, sample * g->in_channels + in, depth, t, ahead);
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
