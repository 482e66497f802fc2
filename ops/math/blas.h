/* The BLAS library behind the products. */
#ifndef RSI_BLAS_H
#define RSI_BLAS_H

#include <ranksim/tensor.h>

#include "text.h"

/* For a process under `ulimit -v` or `-d`, before OpenBLAS's own constructor: keeps it from
 * starting threads, each of which takes a buffer. False if there is no room for it to start. */
bool rsi_restrain_blas(void);

/* Ends the threads that OpenBLAS starts as it is loaded. They spin, and hinder a fork. */
void rsi_stop_blas_threads(void);

/* Sets OpenBLAS up at the first call, which is best made before other threads allocate. Fails the
 * rank if there is no memory for it, or if it is a build that threads cannot share. */
bool rsi_prepare_blas(rs_rank *rank);

/* After that, any thread may call BLAS between these two. The first may wait for a buffer. */
void rsi_enter_blas(void);
void rsi_leave_blas(void);

/* Such as "OpenBLAS 0.3.21 Zen + AVX512-BF16": what decides the bits of a product. */
rsi_phrase rsi_blas_text(void);

#endif
