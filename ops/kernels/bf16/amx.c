/* Intel's AMX: eight registers of 16 rows by 64 bytes. One instruction multiplies 16 lines of a by
 * 16 of b over 32 steps. A block takes all eight:
 *
 *                   b: 6   7
 *            a: 4      0   1
 *               5      2   3 */
#include <stddef.h>

#include "x86.h"

#if defined(RSI_HAVE_AMX) && defined(RSI_HAVE_AVX512_BF16)

#include <cpuid.h>
#include <immintrin.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FOR_AMX __attribute__((target("amx-tile,amx-bf16")))

enum { ROWS = 2 * STRIP, ROW_BYTES = 64, ROW_OF_SUMS_BYTES = BLOCK_COLUMNS * sizeof(float) };

FOR_AMX static void shape_registers(void)
{
    /* Static, since gcc 12 believes that the instruction reads only its first eight bytes. */
    static const struct {
        uint8_t palette, reserved[15];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } shapes = {.palette = 1,
                .row_bytes = {64, 64, 64, 64, 64, 64, 64, 64},
                .rows = {16, 16, 16, 16, 16, 16, 16, 16}};
    _tile_loadconfig(&shapes);
}

/* Or every switch of threads would save them. */
FOR_AMX static void release_registers(void)
{
    _tile_release();
}

FOR_AMX static void add_products(const rsi_bf16_block *block)
{
    float *upper = block->sums, *lower = upper + STRIP * BLOCK_COLUMNS;
    __asm__ volatile("" ::: "memory"); /* gcc 12 does not know that the loads read memory */
    if (block->from_zero) {
        _tile_zero(0);
        _tile_zero(1);
        _tile_zero(2);
        _tile_zero(3);
    } else {
        _tile_loadd(0, upper, ROW_OF_SUMS_BYTES);
        _tile_loadd(1, upper + STRIP, ROW_OF_SUMS_BYTES);
        _tile_loadd(2, lower, ROW_OF_SUMS_BYTES);
        _tile_loadd(3, lower + STRIP, ROW_OF_SUMS_BYTES);
    }
    int64_t next_strip = rsi_strip_length(block->depth);
    for (int64_t step = 0; step < block->depth; step += SQUARE) {
        const uint16_t *a = block->a + step * STRIP, *b = block->b + step * STRIP;
        _tile_loadd(4, a, ROW_BYTES);
        _tile_loadd(6, b, ROW_BYTES);
        _tile_dpbf16ps(0, 4, 6);
        _tile_loadd(7, b + next_strip, ROW_BYTES);
        _tile_dpbf16ps(1, 4, 7);
        _tile_loadd(5, a + next_strip, ROW_BYTES);
        _tile_dpbf16ps(2, 5, 6);
        _tile_dpbf16ps(3, 5, 7);
    }
    _tile_stored(0, upper, ROW_OF_SUMS_BYTES);
    _tile_stored(1, upper + STRIP, ROW_OF_SUMS_BYTES);
    _tile_stored(2, lower, ROW_OF_SUMS_BYTES);
    _tile_stored(3, lower + STRIP, ROW_OF_SUMS_BYTES);
}

static bool cpu_has_amx(void)
{
    enum { FEATURES = 7, AMX_BF16 = 1 << 22, AMX_TILE = 1 << 24 };
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid_count(FEATURES, 0, &eax, &ebx, &ecx, &edx) && edx & AMX_BF16 &&
           edx & AMX_TILE && __builtin_cpu_supports("avx512bf16");
}

/* Linux ends a process that uses the registers without having asked. */
static bool ask_for_registers(void)
{
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    return syscall(SYS_arch_prctl, (long)REQUEST_PERMISSION, (long)TILE_DATA) == 0;
}

const rsi_bf16_instructions *rsi_find_amx(void)
{
    static const rsi_bf16_instructions amx = {.name = "AMX",
                                              .block_rows = ROWS,
                                              .pack_a = rsi_pack_by_lines,
                                              .pack_b = rsi_pack_by_pairs,
                                              .add_products = add_products,
                                              .round = rsi_round_rows,
                                              .begin = shape_registers,
                                              .end = release_registers};
    return cpu_has_amx() && ask_for_registers() ? &amx : NULL;
}

#else

const rsi_bf16_instructions *rsi_find_amx(void)
{
    return NULL;
}

#endif
