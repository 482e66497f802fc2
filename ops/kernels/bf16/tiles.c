/* Products of bf16 matrices by the CPU's own instructions for them. Each element of c is added up
 * in an order that depends only on k, and not on the tiles or on other rows and columns. */
#include <pthread.h>

#include "gemm.h"
#include "instructions.h"

/* A block of c lives in registers, and a tile's packed part of b in the second-level cache. */
enum { TILE_ROWS = 1024, TILE_COLUMNS = 512, DEPTH = 512, PACKED_ROWS = 4 * STRIP };
_Static_assert(DEPTH % SQUARE == 0, "no pass ends within an instruction's steps");

/* One for the process, as the system's permission to use AMX is. */
static struct {
    pthread_once_t once;
    const rsi_bf16_instructions *instructions;
} chosen = {.once = PTHREAD_ONCE_INIT};

static void choose(void)
{
    const rsi_bf16_instructions *(*const find[])(void) = {rsi_find_amx, rsi_find_avx512_bf16,
                                                          rsi_find_bfmmla};
    for (int i = 0; i < RSI_COUNT(find) && !chosen.instructions; i++)
        chosen.instructions = find[i]();
}

const rsi_bf16_instructions *rsi_bf16_instructions_here(void)
{
    pthread_once(&chosen.once, choose);
    return chosen.instructions;
}

const char *rsi_bf16_instructions_name(void)
{
    const rsi_bf16_instructions *here = rsi_bf16_instructions_here();
    return here ? here->name : NULL;
}

typedef struct {
    int64_t first, count;
} range;

static range range_from(int64_t first, int64_t most, int64_t end)
{
    return (range){first, rsi_min(most, end - first)};
}

static rsi_bf16_operand part_of(rsi_array matrix, bool lines_are_stored, int64_t all_lines,
                                int64_t k, range lines, range steps)
{
    int64_t first =
        lines_are_stored ? lines.first * k + steps.first : steps.first * all_lines + lines.first;
    return (rsi_bf16_operand){(uint16_t *)matrix.data + first, lines_are_stored ? k : all_lines,
                              lines.count, steps.count, lines_are_stored};
}

static rsi_bf16_operand part_of_a(const rsi_gemm_job *job, range rows, range steps)
{
    return part_of(job->a, !job->a_transposed, job->m, job->k, rows, steps);
}

static rsi_bf16_operand part_of_b(const rsi_gemm_job *job, range columns, range steps)
{
    return part_of(job->b, job->b_transposed, job->n, job->k, columns, steps);
}

/* Walks over an operand's cache lines, whose pieces are too short for the processor to foresee. */
typedef struct {
    const char *piece;
    int64_t pieces, piece_bytes, stride_bytes, at;
} cursor;

static cursor cursor_over(rsi_bf16_operand x)
{
    return (cursor){.piece = (const char *)x.data,
                    .pieces = x.lines_are_stored ? x.lines : x.depth,
                    .piece_bytes = 2 * (x.lines_are_stored ? x.depth : x.lines),
                    .stride_bytes = 2 * x.stride};
}

RSI_INLINE void fetch_some(cursor *c, int64_t lines)
{
    for (int64_t i = 0; i < lines && c->pieces > 0; i++) {
        __builtin_prefetch(c->piece + c->at, 0, 2);
        c->at += RSI_CACHE_LINE;
        if (c->at >= c->piece_bytes) {
            c->piece += --c->pieces ? c->stride_bytes : 0;
            c->at = 0;
        }
    }
}

/* One pass over a tile, for some steps of k. */
typedef struct {
    const rsi_gemm_job *job;
    const rsi_bf16_instructions *cpu;
    range steps, columns;
    uint16_t *a, *b; /* packed */
    float *sums;     /* the next block's, which are kept between passes */
    cursor next_a;
} pass;

static rsi_bf16_result result_at(const pass *p, int64_t i, int64_t j)
{
    const rsi_gemm_job *job = p->job;
    return (rsi_bf16_result){.c = (uint16_t *)job->c.data + i * job->n + j,
                             .bias = job->bias.data ? (uint16_t *)job->bias.data + j : NULL,
                             .stride = job->n,
                             .rows = rsi_min(p->cpu->block_rows, job->m - i),
                             .columns = rsi_min(BLOCK_COLUMNS, job->n - j)};
}

static void multiply_rows(pass *p, range rows)
{
    int64_t length = rsi_strip_length(p->steps.count), height = p->cpu->block_rows;
    bool is_first = p->steps.first == 0, is_last = p->steps.first + p->steps.count == p->job->k;
    for (int64_t j = 0; j < p->columns.count; j += BLOCK_COLUMNS) {
        for (int64_t i = 0; i < rows.count; i += height) {
            rsi_bf16_result result = result_at(p, rows.first + i, p->columns.first + j);
            fetch_some(&p->next_a, 2 * height);
            for (int64_t row = 0; is_last && row < result.rows; row++)
                __builtin_prefetch(result.c + row * result.stride, 1);
            p->cpu->add_products(&(rsi_bf16_block){.a = p->a + i / STRIP * length,
                                                   .b = p->b + j / STRIP * length,
                                                   .first_line = i % STRIP,
                                                   .depth = p->steps.count,
                                                   .sums = p->sums,
                                                   .from_zero = is_first});
            if (is_last)
                p->cpu->round(p->sums, &result);
            if (!is_first || !is_last)
                p->sums += height * BLOCK_COLUMNS;
        }
    }
}

static int64_t packed_length(const rsi_gemm_job *job, int64_t lines)
{
    return rsi_strips_for(lines) * rsi_strip_length(rsi_min(job->k, DEPTH));
}

static int64_t scratch_bytes(const rsi_gemm_job *job)
{
    int64_t m = rsi_min(job->m, TILE_ROWS), n = rsi_min(job->n, TILE_COLUMNS);
    int64_t packed = packed_length(job, PACKED_ROWS) + packed_length(job, n);
    int64_t sums = job->k > DEPTH
                       ? rsi_round_up(m, MOST_BLOCK_ROWS) * rsi_round_up(n, BLOCK_COLUMNS)
                       : MOST_BLOCK_ROWS * BLOCK_COLUMNS;
    return packed * (int64_t)sizeof(uint16_t) + sums * (int64_t)sizeof(float);
}

static int64_t tiles(const rsi_gemm_job *job)
{
    return rsi_ceil_div(job->m, TILE_ROWS) * rsi_ceil_div(job->n, TILE_COLUMNS);
}

static void tile(void *arg, int64_t index, void *scratch)
{
    const rsi_gemm_job *job = arg;
    int64_t across = rsi_ceil_div(job->n, TILE_COLUMNS);
    int64_t first_row = index / across * TILE_ROWS, end = rsi_min(first_row + TILE_ROWS, job->m);
    pass p = {.job = job,
              .cpu = rsi_bf16_instructions_here(),
              .columns = range_from(index % across * TILE_COLUMNS, TILE_COLUMNS, job->n),
              .a = scratch,
              .b = (uint16_t *)scratch + packed_length(job, PACKED_ROWS)};
    if (p.cpu->begin)
        p.cpu->begin();
    do {
        p.steps = range_from(p.steps.first + p.steps.count, DEPTH, job->k);
        p.sums = (float *)(p.b + packed_length(job, p.columns.count));
        p.cpu->pack_b(p.b, part_of_b(job, p.columns, p.steps));
        for (range rows = range_from(first_row, PACKED_ROWS, end), next; rows.count; rows = next) {
            next = range_from(rows.first + rows.count, PACKED_ROWS, end);
            p.cpu->pack_a(p.a, part_of_a(job, rows, p.steps));
            p.next_a = next.count ? cursor_over(part_of_a(job, next, p.steps)) : (cursor){0};
            multiply_rows(&p, rows);
        }
    } while (p.steps.first + p.steps.count < job->k);
    if (p.cpu->end)
        p.cpu->end();
}

const rsi_gemm_kernels rsi_gemm_bf16 = {scratch_bytes, tiles, tile};
