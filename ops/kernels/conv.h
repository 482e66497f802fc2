/* 3-D convolution. Each kernel does one independent task, so that tasks can run side by side. */
#ifndef RSI_CONV_KERNELS_H
#define RSI_CONV_KERNELS_H

#include "array.h"

/* Triples are depth, height, width. Output index o and tap t read input o * stride + t * dilation
 * - before, which counts as zero outside the input. */
typedef struct {
    int64_t batch, in_channels, out_channels;
    int64_t in[3], out[3], kernel[3], stride[3], dilation[3], before[3];
    bool padded; /* whether any tap may fall outside the input */
} rsi_conv_geometry;

/* `weight` and `bias` are of the compute type. Backward reads dy in `y`, and writes dx in `x` or
 * the weight's gradient in `weight`. */
typedef struct {
    rsi_conv_geometry geometry;
    rsi_array x, y;
    void *weight;
    const void *bias;
} rsi_conv_job;

typedef struct {
    /* Negative if it overflows. */
    int64_t (*scratch_bytes)(const rsi_conv_geometry *geometry);
    void (*output_plane)(void *job, int64_t sample_and_depth, void *scratch);
    void (*input_grad_plane)(void *job, int64_t plane_of_x, void *scratch);
    void (*weight_grad_channel)(void *job, int64_t in_channel, void *scratch);
} rsi_conv_kernels;

extern const rsi_conv_kernels rsi_conv_f32, rsi_conv_f64;

#endif
