/* This machine's limits on all cores, as one JSON line: the rates of OpenBLAS's sgemm, of the bf16
 * instructions alone if ranksim uses any, and of memcpy. */
#include <cblas.h>
#include <math.h>
#include <ranksim/world.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "arithmetic.h"
#include "bf16/instructions.h"
#include "platform.h"

enum { SIDE = 2048, BYTES = 3 * SIDE * SIDE * (int)sizeof(float), COPIED = 128 << 20, TRIES = 5 };

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void multiply(void *blocks, int64_t core, void *scratch)
{
    float *a = ((float **)blocks)[core], *b = a + SIDE * SIDE, *c = b + SIDE * SIDE;
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, SIDE, SIDE, SIDE, 1, a, SIDE, b, SIDE, 0,
                c, SIDE);
}

/* One block of the product, over and over, from operands that stay in the first-level cache. */
enum { DEPTH = 384, ROUNDS = 1 << 16 };

static void add_bf16(void *blocks, int64_t core, void *scratch)
{
    const rsi_bf16_instructions *cpu = rsi_bf16_instructions_here();
    uint16_t *strips = ((uint16_t **)blocks)[core];
    rsi_bf16_block block = {.a = strips,
                            .b = strips,
                            .depth = DEPTH,
                            .sums = (float *)(strips + 2 * rsi_strip_length(DEPTH)),
                            .from_zero = true};
    if (cpu->begin)
        cpu->begin();
    for (int round = 0; round < ROUNDS; round++)
        cpu->add_products(&block);
    if (cpu->end)
        cpu->end();
}

static void copy(void *blocks, int64_t core, void *scratch)
{
    char *block = ((char **)blocks)[core];
    memcpy(block + COPIED, block, COPIED);
}

static double best_seconds(rs_rank *rank, int cores, int64_t bytes,
                           void (*task)(void *, int64_t, void *))
{
    void *blocks[RS_MAX_JOBS];
    for (int core = 0; core < cores; core++)
        if ((blocks[core] = rs_alloc(rank, bytes)))
            memset(blocks[core], 0x3C, (size_t)bytes);
    double best = INFINITY;
    for (int i = 0; i < TRIES; i++) {
        double began = now();
        rs_parallel_for(rank, cores, 0, task, blocks);
        best = fmin(best, now() - began);
    }
    for (int core = 0; core < cores; core++)
        rs_free(blocks[core]);
    return best;
}

static void measure(rs_rank *rank, void *arg)
{
    int cores = (int)rsi_min(rsi_allowed_cores(), RS_MAX_JOBS);
    openblas_set_num_threads(1);
    double flops = 2.0 * SIDE * SIDE * SIDE * cores / best_seconds(rank, cores, BYTES, multiply);
    double bytes = 2.0 * COPIED * cores / best_seconds(rank, cores, 2 * (int64_t)COPIED, copy);
    const rsi_bf16_instructions *cpu = rsi_bf16_instructions_here();
    double bf16_flops = cpu ? 2.0 * (double)cpu->block_rows * BLOCK_COLUMNS * DEPTH * ROUNDS *
                                  cores / best_seconds(rank, cores, BYTES, add_bf16)
                            : 0;
    printf("{\"cores\": %d, \"flops\": %.4g, \"bf16_flops\": %.4g, \"bytes\": %.4g}\n", cores,
           flops, bf16_flops, bytes);
}

int main(void)
{
    rs_world *world = rs_world_new(1);
    rs_status status = rs_world_run(world, measure, NULL);
    fputs(rs_world_error(world), stderr);
    rs_world_free(world);
    return status != RS_OK;
}
