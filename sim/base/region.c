#include "region.h"

#include "arithmetic.h"

rsi_region rsi_whole_region(const int64_t *dims, int ndim)
{
    rsi_region region = {.ndim = ndim, .count = rsi_product(dims, ndim), .terms = 1};
    for (int dim = 0; dim < ndim; dim++)
        region.global[dim] = region.extent[dim] = dims[dim];
    return region;
}

rsi_segment rsi_segment_at(const rsi_region *region, int64_t local)
{
    int64_t in_box = region->first + local, rest = in_box;
    int64_t global = 0, stride = 1, length = 1;
    bool contiguous = true;
    for (int dim = region->ndim - 1; dim >= 0; dim--) {
        global += (region->offset[dim] + rest % region->extent[dim]) * stride;
        rest /= region->extent[dim];
        stride *= region->global[dim];
        length *= contiguous ? region->extent[dim] : 1;
        contiguous &= region->extent[dim] == region->global[dim];
    }
    return (rsi_segment){local, global, rsi_min(length - in_box % length, region->count - local)};
}

int64_t rsi_elements_before(const rsi_region *region, int64_t global)
{
    int64_t stride = rsi_product(region->global, region->ndim);
    if (region->count == 0 || global >= stride)
        return region->count;
    int64_t box_stride = rsi_product(region->extent, region->ndim), before = 0;
    for (int dim = 0; dim < region->ndim; dim++) {
        stride /= region->global[dim];
        box_stride /= region->extent[dim];
        int64_t within = global / stride - region->offset[dim];
        global %= stride;
        before += rsi_min(rsi_max(within, 0), region->extent[dim]) * box_stride;
        if (within < 0 || within >= region->extent[dim])
            break;
    }
    return rsi_min(rsi_max(before - region->first, 0), region->count);
}

rsi_phrase rsi_index_text(const rsi_region *region, int64_t global)
{
    int64_t index[RSI_MAX_DIMS] = {0};
    for (int dim = region->ndim - 1; dim >= 0; dim--) {
        index[dim] = global % region->global[dim];
        global /= region->global[dim];
    }
    return rsi_dims_text(index, region->ndim);
}
