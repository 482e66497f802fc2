/* Optimizer updates, with PyTorch's formulas. Each array may have its own dtype. */
#ifndef RSI_UPDATE_H
#define RSI_UPDATE_H

#include "array.h"

typedef struct {
    rsi_array param, grad;
    rsi_array first, second; /* SGD's momentum buffer, if any; Adam's two moments */
    rsi_array rounded;       /* if not NULL, also receives the new parameter */
    int64_t step;            /* from 1 */
    uint16_t *residual;      /* if not NULL, the rest of the master whose bf16 half is `param` */
    bool ties_to_even;       /* of that half */
    double lr, weight_decay, momentum, beta1, beta2, eps;
    bool decoupled_decay;
} rsi_update;

typedef struct {
    /* Adam if there are two moments, otherwise SGD. */
    void (*apply)(const rsi_update *update, int64_t first, int64_t count);
} rsi_update_kernels;

extern const rsi_update_kernels rsi_update_f32, rsi_update_f64;

#endif
