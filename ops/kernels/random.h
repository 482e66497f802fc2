/* Counter-based random numbers: element i is a function of the key and i alone. */
#ifndef RSI_RANDOM_H
#define RSI_RANDOM_H

#include <stdint.h>

enum { RSI_RANDOM_BLOCK = 1024 };

typedef struct {
    uint32_t words[4];
    uint64_t step;
} rsi_random_key;

rsi_random_key rsi_random_key_for(uint64_t seed, const char *name, int64_t step);

/* Elements first .. first + count - 1, at most RSI_RANDOM_BLOCK of them. */
void rsi_random_bits(const rsi_random_key *key, int64_t first, int64_t count, uint32_t *out);

/* Uniform in [low, low + width), and normal. */
void rsi_random_uniform(const rsi_random_key *key, int64_t first, int64_t count, float low,
                        float width, float *out);
void rsi_random_normal(const rsi_random_key *key, int64_t first, int64_t count, float mean,
                       float std, float *out);

#endif
