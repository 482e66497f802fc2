/* Arm's BFMMLA: one instruction multiplies two lines of a by two of b over four steps, and adds to
 * their 2 by 2 sums. A strip has a vector for each two lines, four steps at a time:
 *
 *     | line 0: k0 k1 k2 k3, line 1: k0 k1 k2 k3 | ... | line 14: ..., line 15: ... | */
#include <stddef.h>

#include "instructions.h"

#ifdef RSI_HAVE_BFMMLA

#include <arm_neon.h>
#include <asm/hwcap.h>
#include <string.h>
#include <sys/auxv.h>

#include "platform.h"

#define FOR_BFMMLA __attribute__((target("arch=armv8.2-a+bf16")))

/* Eight lines of a by eight of b fill half of the registers with sums. */
enum { STEPS = 4, ROWS = 8, PAIRS = ROWS / 2, VECTOR = 2 * STEPS };

/* Eight lines by four steps, from wherever they are whole. */
static void pack_whole(uint16_t *to, const uint16_t *from, int64_t stride, bool lines_are_stored)
{
    if (lines_are_stored) {
        for (int line = 0; line < ROWS; line++)
            vst1_u16(to + line * STEPS, vld1_u16(from + line * stride));
        return;
    }
    uint16x8x4_t steps = {{vld1q_u16(from), vld1q_u16(from + stride), vld1q_u16(from + 2 * stride),
                           vld1q_u16(from + 3 * stride)}};
    vst4q_u16(to, steps);
}

static const uint16_t *element(rsi_bf16_operand x, int64_t line, int64_t step)
{
    return x.data + (x.lines_are_stored ? line * x.stride + step : step * x.stride + line);
}

static void pack_at_edge(uint16_t *to, rsi_bf16_operand x, int64_t first_line, int64_t first_step)
{
    for (int64_t line = first_line; line < first_line + ROWS; line++)
        for (int64_t step = first_step; step < first_step + STEPS; step++)
            *to++ = line < x.lines && step < x.depth ? *element(x, line, step) : 0;
}

static void pack(uint16_t *strips, rsi_bf16_operand x)
{
    for (int64_t line = 0; line < rsi_strips_for(x.lines) * STRIP; line += ROWS) {
        uint16_t *to = strips + line / STRIP * rsi_strip_length(x.depth) + line % STRIP * STEPS;
        for (int64_t step = 0; step < x.depth; step += STEPS, to += STRIP * STEPS) {
            if (line + ROWS <= x.lines && step + STEPS <= x.depth)
                pack_whole(to, element(x, line, step), x.stride, x.lines_are_stored);
            else
                pack_at_edge(to, x, line, step);
        }
    }
}

FOR_BFMMLA RSI_INLINE bfloat16x8_t two_lines(const uint16_t *lines, int pair)
{
    return vreinterpretq_bf16_u16(vld1q_u16(lines + pair * VECTOR));
}

/* `stored` has the sums of each pair of a's lines with each pair of b's. */
FOR_BFMMLA RSI_INLINE void add_square(float32x4_t *stored, const uint16_t *a, const uint16_t *b,
                                      const rsi_bf16_block *block)
{
    float32x4_t sums[PAIRS * PAIRS];
#pragma GCC unroll 16
    for (int i = 0; i < PAIRS * PAIRS; i++)
        sums[i] = block->from_zero ? vdupq_n_f32(0) : stored[i];
    for (int64_t at = 0; at < block->depth * STRIP; at += STEPS * STRIP)
#pragma GCC unroll 16
        for (int i = 0; i < PAIRS * PAIRS; i++)
            sums[i] =
                vbfmmlaq_f32(sums[i], two_lines(a + at, i / PAIRS), two_lines(b + at, i % PAIRS));
#pragma GCC unroll 16
    for (int i = 0; i < PAIRS * PAIRS; i++)
        stored[i] = sums[i];
}

FOR_BFMMLA static void add_products(const rsi_bf16_block *block)
{
    for (int64_t column = 0; column < BLOCK_COLUMNS; column += ROWS)
        add_square(
            (float32x4_t *)(block->sums + column * ROWS), block->a + block->first_line * STEPS,
            block->b + column / STRIP * rsi_strip_length(block->depth) + column % STRIP * STEPS,
            block);
}

/* A fortified memcpy cannot be inlined into a function for another architecture. */
FOR_BFMMLA static void round_squares(const float *sums, const rsi_bf16_result *to)
{
    uint16_t bias[BLOCK_COLUMNS] = {0}, rounded[BLOCK_COLUMNS];
    if (to->bias)
        __builtin_memcpy(bias, to->bias, (size_t)to->columns * sizeof *bias);
    for (int64_t row = 0; row < to->rows; row++) {
        for (int column = 0; column < BLOCK_COLUMNS; column += 4) {
            const float *two = sums + column / ROWS * ROWS * ROWS +
                               (row / 2 * PAIRS + column % ROWS / 2) * 4 + row % 2 * 2;
            float32x4_t four = vcombine_f32(vld1_f32(two), vld1_f32(two + 4)) +
                               vreinterpretq_f32_u32(vshll_n_u16(vld1_u16(bias + column), 16));
            vst1_u16(rounded + column, vreinterpret_u16_bf16(vcvt_bf16_f32(four)));
        }
        __builtin_memcpy(to->c + row * to->stride, rounded, (size_t)to->columns * sizeof *rounded);
    }
}

/* Apple's CPUs have the instruction too, but take longer over it than over the same work in f32. */
const rsi_bf16_instructions *rsi_find_bfmmla(void)
{
    static const rsi_bf16_instructions bfmmla = {.name = "BFMMLA",
                                                 .block_rows = ROWS,
                                                 .pack_a = pack,
                                                 .pack_b = pack,
                                                 .add_products = add_products,
                                                 .round = round_squares};
    if (!(getauxval(AT_HWCAP2) & HWCAP2_BF16))
        return NULL;
    bool is_apples = strstr(rsi_cpu_name().text, "implementer 0x61");
    return is_apples ? NULL : &bfmmla;
}

#else

const rsi_bf16_instructions *rsi_find_bfmmla(void)
{
    return NULL;
}

#endif
