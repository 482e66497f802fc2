/* What each set of bf16 instructions gives to tiles.c, which makes whole products of it.
 *
 * Both operands are first packed into strips of 16 lines. A line is a row of a or a column of b.
 * The order within a strip is the one that the instructions read. They add in f32, along k, and
 * take subnormal numbers for zero. */
#ifndef RSI_BF16_INSTRUCTIONS_H
#define RSI_BF16_INSTRUCTIONS_H

#include <stdbool.h>

#include "arithmetic.h"
#include "vectorize.h"

/* A block of c is two strips wide. A strip's steps along k are padded to a multiple of SQUARE. */
enum { STRIP = 16, BLOCK_COLUMNS = 2 * STRIP, MOST_BLOCK_ROWS = 2 * STRIP, SQUARE = 2 * STRIP };

/* Part of an operand: `lines` lines of `depth` elements. */
typedef struct {
    const uint16_t *data;
    int64_t stride, lines, depth;
    bool lines_are_stored; /* each lies in one piece, and `stride` leads to the next */
} rsi_bf16_operand;

/* The elements from one strip to the next: an odd number of cache lines, so that the strips do not
 * compete for the same places in the cache. */
static inline int64_t rsi_strip_length(int64_t depth)
{
    return STRIP * rsi_round_up(depth, SQUARE) + RSI_CACHE_LINE / 2;
}

/* Always an even number. */
static inline int64_t rsi_strips_for(int64_t lines)
{
    return rsi_round_up(lines, BLOCK_COLUMNS) / STRIP;
}

typedef struct {
    const uint16_t *a, *b; /* the block's first strips */
    int64_t first_line;    /* of a's strip */
    int64_t depth;
    float *sums; /* block_rows by BLOCK_COLUMNS, in the instructions' own order */
    bool from_zero;
} rsi_bf16_block;

/* The part of c that a block covers. */
typedef struct {
    uint16_t *c;
    const uint16_t *bias; /* or NULL */
    int64_t stride, rows, columns;
} rsi_bf16_result;

typedef struct {
    const char *name;
    int64_t block_rows;
    /* They put zeros past the operand's edges. */
    void (*pack_a)(uint16_t *strips, rsi_bf16_operand a);
    void (*pack_b)(uint16_t *strips, rsi_bf16_operand b);
    void (*add_products)(const rsi_bf16_block *block);
    void (*round)(const float *sums, const rsi_bf16_result *result); /* and add the bias */
    void (*begin)(void), (*end)(void); /* around a thread's calls, if not NULL */
} rsi_bf16_instructions;

/* Each is NULL unless it is built, and this CPU does it faster than the same work in f32. */
const rsi_bf16_instructions *rsi_find_amx(void);
const rsi_bf16_instructions *rsi_find_avx512_bf16(void);
const rsi_bf16_instructions *rsi_find_bfmmla(void);

/* The first of those that is there. */
const rsi_bf16_instructions *rsi_bf16_instructions_here(void);

#endif
