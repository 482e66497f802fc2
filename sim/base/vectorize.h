/* Marks a static function to be built for the baseline CPU, AVX2 and AVX-512, chosen at load time.
 * With -ffp-contract=off they all give the same bits. */
#ifndef RSI_VECTORIZE_H
#define RSI_VECTORIZE_H

#include <stdint.h>

/* Before version 12, gcc cannot choose a clone by its level. */
#if defined(RSI_HAVE_CLONES) && __GNUC__ >= 12
#define RSI_VECTORIZED __attribute__((target_clones("arch=x86-64-v4", "avx2", "default")))
#elif defined(RSI_HAVE_CLONES)
#define RSI_VECTORIZED __attribute__((target_clones("avx2", "default")))
#else
#define RSI_VECTORIZED
#endif

/* Helpers must be inlined to be compiled for their caller's CPU. */
#define RSI_INLINE static inline __attribute__((always_inline))

enum { RSI_CACHE_LINE = 64 };
enum { RSI_AHEAD_BYTES = 4096 }; /* how far a loop that reads in order prefetches */

/* Starts to fetch some memory, which need not exist. The processor foresees a long loop's reads,
 * but not those of a loop that stops to compute, or that goes from one array to another. */
RSI_INLINE void rsi_prefetch(const void *memory, int64_t bytes)
{
    for (int64_t at = 0; at < bytes; at += RSI_CACHE_LINE)
        __builtin_prefetch((const char *)memory + at);
}

#endif
