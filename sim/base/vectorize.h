/* Marks a static function to be built for the baseline CPU, AVX2 and AVX-512, chosen at load time.
 * With -ffp-contract=off they all give the same bits. */
#ifndef RSI_VECTORIZE_H
#define RSI_VECTORIZE_H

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

#endif
