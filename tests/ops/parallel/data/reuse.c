/* Masters kept as a bf16 value and a residual. */
#include "grid.h"
#include "residual.h"
#include "text.h"

SUITE(reuse);

typedef union {
    uint32_t bits;
    float value;
} word;

/* Returns the two halves as one number, having checked that they merge into the master again. */
static uint32_t split_and_merge(uint32_t master, bool deterministic, float moment)
{
    word in = {master}, out, second = {.value = moment};
    uint16_t high, low;
    rsi_split_masters(&high, &low, &in.value, deterministic ? &second.value : NULL, 1);
    rsi_merge_masters(&out.value, &high, &low, deterministic ? &second.value : NULL, 1);
    if (isnan(in.value) ? !isnan(out.value) : out.bits != master)
        cr_assert_fail("%08X came back as %08X", master, out.bits);
    if (second.bits != (word){.value = moment}.bits)
        cr_assert_fail("the moment of %08X came back as %g", master, second.value);
    return (uint32_t)high << 16 | low;
}

Test(reuse, halves_are_mindspeeds_even_with_a_second_moment_of_zero)
{
    const uint32_t table[][3] = {
        {0x3F800000, 0x3F808000, 0x3F808000}, {0x3F807FFF, 0x3F80FFFF, 0x3F80FFFF},
        {0x3F808000, 0x3F810000, 0x3F80FFFF}, {0x3F818000, 0x3F820000, 0x3F820000},
        {0xBF808000, 0xBF810000, 0xBF80FFFF}, {0x7F7FFFFF, 0x7F807FFF, 0x7F807FFF},
    };
    for (int i = 0; i < COUNT(table); i++) {
        cr_assert_eq(split_and_merge(table[i][0], false, 0), table[i][1]);
        cr_assert_eq(split_and_merge(table[i][0], true, 0.5F), table[i][2]);
        cr_assert_eq(split_and_merge(table[i][0], true, 0), table[i][2]);
    }
}

Test(reuse, every_bf16_value_is_rounded_to_as_by_a_cast_and_a_nan_stays_one)
{
    const uint32_t lows[] = {0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF};
    for (uint32_t high = 0; high <= 0xFFFF; high++) {
        for (int i = 0; i < COUNT(lows); i++) {
            word master = {high << 16 | lows[i]};
            uint16_t cast;
            rs_convert(&cast, RS_BF16, &master.value, RS_F32, 1);
            word even = {split_and_merge(master.bits, true, 1) & 0xFFFF0000},
                 away = {split_and_merge(master.bits, false, 1) & 0xFFFF0000};
            uint32_t tie = (master.bits & 0x1FFFF) == 0x8000;
            bool right = isnan(master.value)
                             ? isnan(even.value) && isnan(away.value)
                             : even.bits >> 16 == cast && away.bits >> 16 == cast + tie;
            if (!right)
                cr_assert_fail("%08X gave %08X and %08X", master.bits, even.bits, away.bits);
        }
    }
}

Test(reuse, a_preset_moment_is_not_taken_for_a_tie)
{
    word master;
    rsi_merge_masters(&master.value, &(uint16_t){0x3F80}, &(uint16_t){RSI_NO_RESIDUAL},
                      &(float){0.5F}, 1);
    cr_assert_eq(master.bits, 0x3F800000);
}

/* One value in 131,072 is a tie, so there are enough for the default rounding to show. */
static void step_three_ways(rs_rank *r, void *arg)
{
    const unsigned ways[] = {0, RS_GRID_REUSE_FP32_PARAM | RS_GRID_DETERMINISTIC,
                             RS_GRID_REUSE_FP32_PARAM};
    rs_tensor *weights[3];
    rs_optim *optims[3];
    for (int i = 0; i < 3; i++) {
        rs_module *model = matrix_new(r, 301, 333);
        weights[i] = rs_param_at(model, 0);
        optims[i] = dp_adamw(r, model, *(unsigned *)arg | ways[i], 0);
        rs_grid_set_clip(optims[i], 1);
    }
    bool met_a_tie = false;
    size_t bytes = 2 * (size_t)rs_numel(weights[0]);
    for (int step = 0; step < 8 && !rs_rank_status(r); step++) {
        rs_tensor *grad =
            rs_randn(r, rsi_format("%d.%d", step, rs_rank_index(r)).text, rs_shape_of(weights[0]));
        for (int i = 0; i < 3; i++) {
            rs_zero_grad(optims[i]);
            rs_backward_with(weights[i], grad);
            rs_optim_step(optims[i]);
        }
        const void *plain = rs_data(weights[0]), *even = rs_data(weights[1]),
                   *away = rs_data(weights[2]);
        CHECK(plain && even && memcmp(plain, even, bytes) == 0);
        met_a_tie |= plain && away && memcmp(plain, away, bytes) != 0;
    }
    CHECK(met_a_tie);
}

Test(reuse, the_deterministic_form_equals_the_plain_optimizer_bit_for_bit)
{
    for (int dp = 1; dp <= 4; dp++)
        for (unsigned flags = 0; flags <= RS_GRID_DISTRIBUTED; flags++)
            run_ranks(dp, step_three_ways, &flags);
}

static void measure_bytes(rs_rank *r, void *arg)
{
    unsigned flags = *(unsigned *)arg;
    int64_t count = 48 * 128,
            shards = flags & RS_GRID_DISTRIBUTED ? rs_group_size(rs_world_group(r)) : 1;
    rs_module *model = matrix_new(r, 48, 128);
    rs_optim *optim = dp_adamw(r, model, flags, 0);
    rs_optim_step(optim);
    int64_t expected = 6 * count + (flags & RS_GRID_REUSE_FP32_PARAM ? 10 : 12) * count / shards;
    int64_t live = rs_memory_live(r, RS_MEMORY_TOTAL), peak = rs_memory_peak(r, RS_MEMORY_TOTAL);
    rs_check(r, live == expected && peak == expected,
             "flags %u: %lld bytes and at most %lld, not %lld", flags, (long long)live,
             (long long)peak, (long long)expected);
}

Test(reuse, it_saves_two_bytes_for_each_master_even_during_a_step)
{
    unsigned flags[] = {0, RS_GRID_REUSE_FP32_PARAM, RS_GRID_DISTRIBUTED,
                        RS_GRID_DISTRIBUTED | RS_GRID_REUSE_FP32_PARAM};
    for (int dp = 1; dp <= 4; dp++)
        for (int i = 0; i < COUNT(flags); i++)
            run_ranks(dp, measure_bytes, &flags[i]);
}
