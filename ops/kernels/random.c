/* Threefry4x32 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3") and a Box-Muller
 * transform made of polynomials, which vectorise and do not vary with the C library. */
#include "random.h"

#include <Random123/threefry.h>
#include <math.h>
#include <string.h>
#include <xxhash.h>

#include "float_bits.h"
#include "vectorize.h"

enum { WORDS = 4, ROUNDS = 12, MOST_COUNTERS = RSI_RANDOM_BLOCK / WORDS + 16 /* aligned */ };

rsi_random_key rsi_random_key_for(uint64_t seed, const char *name, int64_t step)
{
    uint64_t hash = XXH3_64bits(name, strlen(name));
    return (rsi_random_key){
        {(uint32_t)seed, (uint32_t)(seed >> 32), (uint32_t)hash, (uint32_t)(hash >> 32)},
        (uint64_t)step};
}

/* Element i is word i % 4 of counter i / 4. The words are kept apart so that loops vectorise. */
typedef struct {
    _Alignas(RSI_CACHE_LINE) uint32_t word[WORDS][MOST_COUNTERS];
    int count;
} draws;

RSI_VECTORIZED static void draw(draws *restrict out, rsi_random_key key, int64_t first,
                                int64_t count)
{
    uint64_t base = (uint64_t)first / WORDS;
    int counters = (int)((first % WORDS + count + WORDS - 1) / WORDS);
    threefry4x32_key_t words = {{key.words[0], key.words[1], key.words[2], key.words[3]}};
    for (int i = 0; i < counters; i++) {
        uint32_t low = (uint32_t)base + (uint32_t)i;
        uint32_t high = (uint32_t)(base >> 32) + (low < (uint32_t)base);
        threefry4x32_ctr_t counter = {{low, high, (uint32_t)key.step, (uint32_t)(key.step >> 32)}};
        threefry4x32_ctr_t bits = threefry4x32_R(ROUNDS, counter, words);
        out->word[0][i] = bits.v[0];
        out->word[1][i] = bits.v[1];
        out->word[2][i] = bits.v[2];
        out->word[3][i] = bits.v[3];
    }
    out->count = counters;
}

RSI_VECTORIZED static void interleave(void *restrict out, const draws *drawn, int64_t first,
                                      int64_t count)
{
    typedef uint32_t __attribute__((may_alias)) word_or_float;
    _Alignas(RSI_CACHE_LINE) word_or_float spare[WORDS * MOST_COUNTERS];
    int counters = drawn->count;
    word_or_float *all = WORDS * counters == count ? out : spare;
    for (int i = 0; i < counters; i++)
        for (int word = 0; word < WORDS; word++)
            all[WORDS * i + word] = drawn->word[word][i];
    if (all == spare)
        memcpy(out, spare + first % WORDS, (size_t)count * sizeof *spare);
}

void rsi_random_bits(const rsi_random_key *key, int64_t first, int64_t count, uint32_t *out)
{
    draws drawn;
    draw(&drawn, *key, first, count);
    interleave(out, &drawn, first, count);
}

RSI_INLINE float unit(uint32_t bits)
{
    return (float)(int32_t)(bits >> 8) * 0x1p-24F;
}

RSI_VECTORIZED static void to_uniform(uint32_t *words, int count, float low, float width)
{
    for (int i = 0; i < count; i++)
        words[i] = rsi_bits_of(low + width * unit(words[i]));
}

void rsi_random_uniform(const rsi_random_key *key, int64_t first, int64_t count, float low,
                        float width, float *out)
{
    draws drawn;
    draw(&drawn, *key, first, count);
    for (int word = 0; word < WORDS; word++)
        to_uniform(drawn.word[word], drawn.count, low, width);
    interleave(out, &drawn, first, count);
}

/* ln(u) for 0 < u <= 1: u is m * 2^e with m near 1, and ln(m) is 2 atanh((m - 1) / (m + 1)). */
RSI_INLINE float logarithm(float u)
{
    int32_t exponent = (int32_t)(rsi_bits_of(u) - rsi_bits_of((float)M_SQRT1_2)) >> 23;
    uint32_t mantissa_bits = rsi_bits_of(u) - ((uint32_t)exponent << 23);
    float m = rsi_float_of(mantissa_bits);
    float s = (m - 1) / (m + 1), z = s * s;
    return (float)exponent * (float)M_LN2 +
           s * (2 + z * (2.0F / 3 + z * (2.0F / 5 + z * (2.0F / 7))));
}

RSI_VECTORIZED static void to_normal(uint32_t *restrict first, uint32_t *restrict second, int count,
                                     float mean, float std)
{
    /* Short loops, so that the processor can overlap the long chains of several elements. */
    _Alignas(RSI_CACHE_LINE) float radii[MOST_COUNTERS];
    for (int i = 0; i < count; i++)
        radii[i] = -2 * logarithm(unit(first[i]) + 0x1p-24F);
    for (int i = 0; i < count; i++)
        radii[i] = std * sqrtf(radii[i]);
    for (int i = 0; i < count; i++) {
        uint32_t turn = second[i];
        float radius = radii[i];
        /* A quarter circle by Taylor's series; two spare bits choose which quarter. */
        float angle = (unit(turn) - 0.5F) * (float)M_PI_2, z = angle * angle;
        float sine = angle * (1 - z * (1.0F / 6 - z * (1.0F / 120 - z * (1.0F / 5040))));
        float cosine = 1 - z * (0.5F - z * (1.0F / 24 - z * (1.0F / 720 - z * (1.0F / 40320))));
        radius = turn & 2 ? -radius : radius;
        first[i] = rsi_bits_of(mean + radius * (turn & 1 ? sine : cosine));
        second[i] = rsi_bits_of(mean + radius * (turn & 1 ? cosine : sine));
    }
}

void rsi_random_normal(const rsi_random_key *key, int64_t first, int64_t count, float mean,
                       float std, float *out)
{
    draws drawn;
    draw(&drawn, *key, first, count);
    to_normal(drawn.word[0], drawn.word[1], drawn.count, mean, std);
    to_normal(drawn.word[2], drawn.word[3], drawn.count, mean, std);
    interleave(out, &drawn, first, count);
}
