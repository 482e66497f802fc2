/* Hashes of a script's tensors, which are taken in its own process. */
#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "arithmetic.h"
#include "bridge.h"

uint64_t rsi_torch_checksum(const void *bytes, int64_t count)
{
    return XXH3_64bits(bytes, (size_t)count);
}

/* To add 1 to an exponent of all ones carries into the sign bit, and no further. */
static bool has_full_exponent(const char *bytes, int64_t count, uint64_t exponents)
{
    uint64_t ones = exponents & ~(exponents << 1), sums = 0, word;
    int64_t at = 0;
    for (; at + 8 <= count; at += 8) {
        memcpy(&word, bytes + at, 8);
        sums |= (word & exponents) + ones;
    }
    word = 0;
    memcpy(&word, bytes + at, (size_t)(count - at));
    sums |= (word & exponents) + ones;
    return sums & ~exponents;
}

uint64_t rsi_torch_print(const void *bytes, int64_t count, uint64_t exponents)
{
    enum { CACHED = 1 << 15 };
    uint64_t hash = 0;
    bool is_not_finite = false;
    for (int64_t at = 0; at < count; at += CACHED) {
        const char *block = (const char *)bytes + at;
        int64_t size = rsi_min(count - at, CACHED);
        uint64_t both[] = {hash, XXH3_64bits(block, (size_t)size)};
        hash = XXH3_64bits(both, sizeof both);
        is_not_finite |= exponents && has_full_exponent(block, size, exponents);
    }
    return (hash & ~UINT64_C(3)) | 2 | is_not_finite;
}

void rsi_torch_print_rows(const char *bytes, int64_t rows, int64_t width, uint64_t *prints)
{
    for (int64_t row = 0; row < rows; row++)
        prints[row] = XXH3_64bits_withSeed(bytes + row * width, (size_t)width, prints[row]);
}
