/* Index arithmetic shared by every layer. */
#ifndef RSI_ARITHMETIC_H
#define RSI_ARITHMETIC_H

#include <stdint.h>

#define RSI_COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

/* The most elements in a tensor or buffer, far enough below 2^63 that byte sizes cannot wrap. */
#define RSI_MAX_ELEMENTS (INT64_C(1) << 48)

static inline int64_t rsi_min(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t rsi_max(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static inline int64_t rsi_ceil_div(int64_t a, int64_t b)
{
    return (a + b - 1) / b;
}

static inline int64_t rsi_round_up(int64_t a, int64_t multiple)
{
    return rsi_ceil_div(a, multiple) * multiple;
}

/* The product of `count` sizes, or -1 if one is negative or they multiply past RSI_MAX_ELEMENTS.
 * A zero does not excuse the others, whose partial products serve as strides. */
static inline int64_t rsi_product(const int64_t *sizes, int count)
{
    int64_t product = 1, bound = 1;
    for (int i = 0; i < count; i++) {
        if (sizes[i] < 0 || sizes[i] > RSI_MAX_ELEMENTS / bound)
            return -1;
        product *= sizes[i];
        bound *= rsi_max(sizes[i], 1);
    }
    return product;
}

#endif
