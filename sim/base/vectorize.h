/* Marks a static function to be built for both the baseline CPU and AVX2, chosen at load time.
 * With -ffp-contract=off the two give the same bits. */
#ifndef RSI_VECTORIZE_H
#define RSI_VECTORIZE_H

#ifdef RSI_HAVE_CLONES
#define RSI_VECTORIZED __attribute__((target_clones("avx2", "default")))
#else
#define RSI_VECTORIZED
#endif

/* Helpers must be inlined to be compiled for their caller's CPU. */
#define RSI_INLINE static inline __attribute__((always_inline))

#endif
