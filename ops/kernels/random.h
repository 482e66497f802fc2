/* Counter-based random numbers: element i of a stream is a function of the key and i alone. */
#ifndef RSI_RANDOM_H
#define RSI_RANDOM_H

#include <stdint.h>

enum { RSI_RANDOM_BLOCK = 1024 };

typedef struct {
    uint32_t key[4];
    uint64_t step;
} rsi_stream;

rsi_stream rsi_stream_named(uint64_t seed, const char *name, int64_t step);

/* Elements first .. first + count - 1, at most RSI_RANDOM_BLOCK of them. */
void rsi_random_bits(const rsi_stream *stream, int64_t first, int64_t count, uint32_t *out);

/* Uniform in [low, low + width), and normal. */
void rsi_random_uniform(const rsi_stream *stream, int64_t first, int64_t count, float low,
                        float width, float *out);
void rsi_random_normal(const rsi_stream *stream, int64_t first, int64_t count, float mean,
                       float std, float *out);

#endif
