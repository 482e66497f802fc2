/* A script's requests for steps, records and following. */
#include <string.h>

#include "arithmetic.h"
#include "follow.h"
#include "script_rank.h"

static json_t *serve_step(rsi_script_rank *self, json_t *request)
{
    rsi_run_next_step(self->run);
    return NULL;
}

static int read_dims(const json_t *list, int64_t *dims)
{
    int ndim = (int)rsi_min((int64_t)json_array_size(list), RSI_MAX_DIMS);
    for (int i = 0; i < ndim; i++)
        dims[i] = json_integer_value(json_array_get(list, (size_t)i));
    return ndim;
}

/* The box "shape" at "offset" of the tensor "whole"; without those two it is all of it. */
static bool read_region(rsi_script_rank *self, json_t *request, rsi_region *region)
{
    json_t *shape, *whole = NULL, *offset = NULL;
    const char *op = "sum";
    int term = 0, terms = 1;
    if (!rsi_unpack(self, request, "{so s?o s?o s?i s?i s?s}", "shape", &shape, "whole", &whole,
                    "offset", &offset, "term", &term, "terms", &terms, "op", &op))
        return false;
    int64_t dims[RSI_MAX_DIMS];
    int ndim = read_dims(shape, dims);
    *region = rsi_whole_region(dims, ndim);
    read_dims(whole, region->global);
    read_dims(offset, region->offset);
    if (json_object_get(request, "count")) { /* a stretch of the box */
        region->first = json_integer_value(json_object_get(request, "first"));
        region->count = json_integer_value(json_object_get(request, "count"));
    }
    region->term = term;
    region->terms = terms;
    region->op = rsi_op_named(self, op);
    return true;
}

static const void *bytes_of_copy(const void *copy)
{
    return copy;
}

/* With "pushed", the buffer holds a follower's new weights and then its old ones. */
static json_t *serve_record(rsi_script_rank *self, json_t *request)
{
    static const rsi_record_source copies = {bytes_of_copy, rs_free};
    static const char *const kinds[] = {[RSI_OTHER] = "other",
                                        [RSI_OUTPUT] = "output",
                                        [RSI_PARAMETER] = "parameter",
                                        [RSI_GRADIENT] = "gradient",
                                        [RSI_UPDATE] = "update"};
    static const char *const origins[] = {[RSI_RECORDED] = "recorded",
                                          [RSI_AUTOMATIC_PARAMETER] = "watched",
                                          [RSI_AT_UPDATE] = "at update"};
    const char *kind, *origin, *dtype;
    json_int_t offset, pushed = -1;
    rsi_record record = {0};
    if (!rsi_unpack(self, request, "{ss ss ss ss sI s?I}", "name", &record.name, "kind", &kind,
                    "origin", &origin, "dtype", &dtype, "source", &offset, "pushed", &pushed) ||
        !read_region(self, request, &record.region))
        return NULL;
    record.kind = (rsi_record_kind)rsi_position_of(self, kind, kinds, RSI_COUNT(kinds));
    record.origin = (rsi_origin)rsi_position_of(self, origin, origins, RSI_COUNT(origins));
    record.dtype = rsi_dtype_named(self, dtype);

    int64_t each = record.region.count * rs_dtype_size(record.dtype);
    int64_t bytes = pushed < 0 ? each : 2 * each;
    const void *shared = rsi_buffer_at(self, offset);
    char *copy = rs_alloc(self->rank, bytes);
    if (!copy)
        return NULL;
    memcpy(copy, shared, (size_t)bytes);
    if (pushed >= 0) {
        record.before = copy + each;
        record.pushed = pushed;
    }
    rsi_run_record(self->run, &record, &copies, copy);
    return NULL;
}

/* The reference has had its first step before any twin starts, whatever the turns' lengths. */
static json_t *serve_rounds_to(rsi_script_rank *self, json_t *request)
{
    const char *dtype;
    rsi_run_rank *run = self->run;
    if (rsi_unpack(self, request, "{ss}", "dtype", &dtype) && run->config->plan.verifying &&
        run->variant == 0 && run->step <= 1)
        rsi_plan_rounds_to((rsi_run_plan *)&run->config->plan, rsi_dtype_named(self, dtype));
    return NULL;
}

/* The f64 values of a request about a parameter, or NULL. */
static double *read_parameter(rsi_script_rank *self, json_t *request, const char **name,
                              rsi_region *region)
{
    json_int_t offset;
    bool read = rsi_unpack(self, request, "{ss sI}", "name", name, "target", &offset) &&
                read_region(self, request, region);
    return read ? rsi_buffer_at(self, offset) : NULL;
}

static json_t *serve_nudge(rsi_script_rank *self, json_t *request)
{
    const char *name;
    rsi_region region;
    double *weights = read_parameter(self, request, &name, &region);
    if (weights)
        rsi_nudge_weights(self->run, name, weights, region.count);
    return NULL;
}

/* The buffer gets the leader's gradient, and then its new weights. */
static json_t *serve_follow(rsi_script_rank *self, json_t *request)
{
    const char *name;
    rsi_region region;
    double *both = read_parameter(self, request, &name, &region);
    int64_t pushed = both ? rsi_follow(self->run, name, &region, (rsi_array){both, RS_F64},
                                       (rsi_array){both + region.count, RS_F64})
                          : -1;
    return json_pack("{sI}", "value", (json_int_t)pushed);
}

static json_t *serve_memory(rsi_script_rank *self, json_t *request)
{
    const json_t *peaks = json_object_get(request, "peaks");
    for (size_t kind = 0; kind < RSI_MEMORY_KINDS; kind++)
        self->run->peak_memory[kind] = json_integer_value(json_array_get(peaks, kind));
    self->run->measured_memory = true;
    return NULL;
}

const rsi_request_kind rsi_record_requests[] = {
    {"memory", serve_memory},
    {"step", serve_step},
    {"record", serve_record},
    {"rounds to", serve_rounds_to},
    {"nudge", serve_nudge},
    {"follow", serve_follow},
    {0},
};
