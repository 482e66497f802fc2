/* Conversions. casts.txt holds PyTorch's results; make_casts.py wrote it and defines the hash. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "bus_support.h"

SUITE(casts);

enum { MOST_INPUTS = 3 << 20 };

/* Every code of a narrow type; for f32, every tie of a narrow type and its two neighbours. */
static int64_t fill_inputs(void *in, rs_dtype dtype)
{
    int64_t width = rs_dtype_size(dtype), count = dtype == RS_F32 ? MOST_INPUTS : 1 << 8 * width;
    for (int64_t i = 0; i < count; i++) {
        int64_t code = dtype == RS_F32 ? (i / 3 << 12) + i % 3 - 1 : i;
        memcpy((char *)in + i * width, &code, (size_t)width);
    }
    return count;
}

static uint64_t digest(const void *codes, const float *values, int64_t width, int64_t count)
{
    uint64_t sum = 0;
    for (int64_t i = 0; i < count; i++) {
        uint64_t code = 0;
        memcpy(&code, (const char *)codes + i * width, (size_t)width);
        sum += (isnan(values[i]) ? 1 : code) * (uint64_t)(2 * i + 1);
    }
    return sum;
}

Test(casts, match_pytorch_on_every_narrow_input_and_on_f32_ties)
{
    static float in[MOST_INPUTS], out[MOST_INPUTS], widened[MOST_INPUTS];
    const char *expected = read_file(SOURCE_ROOT "/tests/sim/base/casts.txt", NULL);
    for (rs_dtype from = RS_F32; from <= RS_E5M2; from++) {
        int64_t count = fill_inputs(in, from);
        for (rs_dtype to = RS_F32; to <= RS_E5M2; to++) {
            if (to == from)
                continue;
            rs_convert(out, to, in, from, count);
            rs_convert(widened, RS_F32, out, to, count);
            rsi_phrase line =
                rsi_format("%s %s %016llx\n", rs_dtype_name(from), rs_dtype_name(to),
                           (unsigned long long)digest(out, widened, rs_dtype_size(to), count));
            cr_expect_not_null(strstr(expected, line.text), "not PyTorch's: %s", line.text);
        }
    }
}

Test(casts, f64_rounds_once_to_a_narrow_type)
{
    for (rs_dtype dtype = RS_F32; dtype <= RS_E5M2; dtype++) {
        double gap = rs_dtype_epsilon(dtype);
        cr_assert_eq(rounded_to(dtype, 1 + gap / 2), 1);
        cr_assert_eq(rounded_to(dtype, 1 + gap / 2 + 0x1p-50), 1 + gap);
        cr_assert_eq(rounded_to(dtype, -1 - 1.5 * gap + 0x1p-50), -1 - gap);
        cr_assert(isnan(rounded_to(dtype, NAN)));
    }
    cr_assert(isinf(rounded_to(RS_BF16, 1e300)));
    cr_assert_eq(rounded_to(RS_E4M3, 1e300), 448);
}

Test(casts, floats_become_integers_by_truncating_and_saturating)
{
    cr_assert_eq(rounded_to(RS_I32, -2.9), -2);
    cr_assert_eq(rounded_to(RS_I16, 1e9), 32767);
    cr_assert_eq(rounded_to(RS_I8, -1e9), -128);
    cr_assert_eq(rounded_to(RS_U8, -1), 0);
    cr_assert_eq(rounded_to(RS_I64, INFINITY), 0x1p63);
    cr_assert_eq(rounded_to(RS_I64, NAN), 0);
}

Test(casts, integers_wrap)
{
    int8_t narrow[2];
    rs_convert(narrow, RS_I8, (int32_t[]){200, -257}, RS_I32, 2);
    cr_assert(narrow[0] == -56 && narrow[1] == -1);
}
