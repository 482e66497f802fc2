/* Convolution on tiles of a few output rows. The inputs under each tap are laid side by side as one
 * line of a patch, which makes every inner loop contiguous whatever the stride. An output sums its
 * taps in a fixed order, so it has the same bits in whichever slice of the input it is computed. */
#include "conv.h"

#include "line_products.h"
#include "phases.h"

enum { D, H, W };
enum { TILE_TARGET = 128 }; /* positions */

typedef struct {
    int64_t first_row, rows;
    int64_t count, width; /* positions, and the same rounded up to whole strips */
} tile;

/* The outputs of a row whose tap lies inside the input, and the first such input. */
typedef struct {
    int64_t begin, count;
    int64_t phase, place; /* in the phase */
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
    return (reach){begin, rsi_max(end - begin, 0), input % stride, input / stride};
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

/* Some rows of x, at equal distances, on their way into the lines of their taps along the width. */
typedef struct {
    int64_t first, step, count; /* in x */
    int64_t ahead;              /* of each row, to its like in the next patch */
    real *lines;
    int64_t width; /* of a line */
} rows_to_lay;

/* `words` is the number of phases if the rows lie in words, and otherwise 0. */
RSI_INLINE void lay_rows(const rsi_conv_job *job, workspace space, rows_to_lay rows, int words)
{
    rsi_array x = job->x;
    int64_t size = words ? 2 : rs_dtype_size(x.dtype), out_width = job->geometry.out[W];
    const reach *end = space.reaches + job->geometry.kernel[W];
    for (int64_t row = 0; row < rows.count; row++) {
        int64_t first = rows.first + row * rows.step;
        rsi_prefetch((char *)x.data + (first + rows.ahead) * size, space.phases.width * size);
        const real *dealt =
            words ? NULL : load_dealt(space.dealt_row, space.row, x, first, space.phases);
        real *line = rows.lines + row * out_width;
        for (const reach *r = space.reaches; r < end; r++, line += rows.width) {
            if (words)
                load_phase(line + r->begin, (uint16_t *)x.data + first + r->place * words, words,
                           (int)r->phase, r->count);
            else
                memcpy(line + r->begin, dealt + r->phase * space.phases.length + r->place,
                       (size_t)r->count * sizeof(real));
        }
    }
}

/* The rows of a tile whose tap `kh` lies inside the input. */
RSI_INLINE tile rows_inside(const rsi_conv_geometry *g, tile t, int64_t kh)
{
    while (t.rows > 0 && under(g, H, t.first_row, kh) < 0)
        t.first_row++, t.rows--;
    while (t.rows > 0 && under(g, H, t.first_row + t.rows - 1, kh) < 0)
        t.rows--;
    return t;
}

/* The patch of one input channel: a line for each tap, a column for each position of the tile. The
 * next patch will lie `ahead` elements further on in x. */
RSI_VECTORIZED static void build_patch(const rsi_conv_job *job, const workspace *space,
                                       int64_t channel, int64_t depth, tile t, int64_t ahead)
{
    const rsi_conv_geometry *g = &job->geometry;
    if (t.count < t.width || g->padded)
        memset(space->patch, 0, (size_t)(taps(g) * t.width) * sizeof(real));
    for (int64_t kd = 0; kd < g->kernel[D]; kd++) {
        int64_t d = under(g, D, depth, kd);
        for (int64_t kh = 0; d >= 0 && kh < g->kernel[H]; kh++) {
            tile inside = rows_inside(g, t, kh);
            int64_t h = under(g, H, inside.first_row, kh);
            rows_to_lay rows = {.first = ((channel * g->in[D] + d) * g->in[H] + h) * g->in[W],
                                .step = g->stride[H] * g->in[W],
                                .count = inside.rows,
                                .ahead = ahead,
                                .lines = space->patch +
                                         (kd * g->kernel[H] + kh) * g->kernel[W] * t.width +
                                         (inside.first_row - t.first_row) * g->out[W],
                                .width = t.width};
            if (!lies_in_words(job->x, space->phases))
                lay_rows(job, *space, rows, 0);
            else if (space->phases.count == 2)
                lay_rows(job, *space, rows, 2);
            else
                lay_rows(job, *space, rows, 4);
        }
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
            add_product(space.outputs, a, space.patch, g->out_channels, taps(g), t.width);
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
    int64_t at = 0;
    for (; at + STRIP <= count; at += STRIP)
        EACH_LANE(row[at + lane] += line[at + lane]);
    for (; at < count; at++)
        row[at] += line[at];
}

/* Adds the lines of one depth tap's patch back onto the input plane that they stand for, whose rows
 * are in phases. */
RSI_VECTORIZED static void fold_patch(const rsi_conv_geometry *g, const workspace *space, tile t)
{
    const real *lines = space->patch;
    int64_t row_length = dealt_size(space->phases);
    for (int64_t kh = 0; kh < g->kernel[H]; kh++) {
        tile inside = rows_inside(g, t, kh);
        for (int64_t kw = 0; inside.rows > 0 && kw < g->kernel[W]; kw++) {
            reach r = space->reaches[kw];
            real *to = space->sums + under(g, H, inside.first_row, kh) * row_length +
                       r.phase * space->phases.length + r.place;
            const real *from = lines + (kh * g->kernel[W] + kw) * t.width +
                               (inside.first_row - t.first_row) * g->out[W] + r.begin;
            for (int64_t row = 0; row < inside.rows; row++)
                add_line(to + row * g->stride[H] * row_length, from + row * g->out[W], r.count);
        }
    }
}

RSI_VECTORIZED static void store_plane(const rsi_conv_job *job, const workspace *space,
                                       int64_t index)
{
    rsi_array x = job->x;
    phases p = space->phases;
    int64_t height = job->geometry.in[H];
    for (int64_t h = 0; h < height; h++) {
        int64_t first = (index * height + h) * p.width;
        const real *dealt = space->sums + h * dealt_size(p);
        if (!lies_in_words(x, p))
            store_dealt(x, first, dealt, space->row, p);
        else if (p.count == 2)
            store_words((uint16_t *)x.data + first, dealt, 2, p.length);
        else
            store_words((uint16_t *)x.data + first, dealt, 4, p.length);
    }
}

/* A plane is stored only after its last tile, so each tile fetches its share of it. */
static void prefetch_for_store(const rsi_conv_job *job, int64_t index, tile t)
{
    const rsi_conv_geometry *g = &job->geometry;
    int64_t top = t.first_row * g->in[H] / g->out[H],
            end = (t.first_row + t.rows) * g->in[H] / g->out[H];
    rsi_prefetch(rsi_element(job->x, (index * g->in[H] + top) * g->in[W]),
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
            set_product(space.patch, a, space.outputs, plane_taps, g->out_channels, t.width);
            fold_patch(g, &space, t);
        }
    }
    if (touched)
        store_plane(job, &space, index);
    else
        memset(rsi_element(job->x, index * area), 0, (size_t)(area * rs_dtype_size(job->x.dtype)));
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
