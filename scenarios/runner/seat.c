/* The scenario functions that a rank calls: options, steps and records. */
#include <stdarg.h>
#include <string.h>

#include "runner.h"
#include "tensor.h"

static rsi_seat *seat_of(rs_rank *r, const char *op)
{
    const rsi_context *context = rsi_context_of(r);
    return context && context->user ? context->user
                                    : rsi_refuse(r, "%s: this rank runs no scenario", op);
}

/* Options stay readable after an error, so that code which divides by one need not check first. */
static const rsi_option *option_of(rs_rank *r, const char *name, rsi_option_type type)
{
    static const char *const kinds[] = {
        [RSI_INT] = "integer",   [RSI_REAL] = "real",   [RSI_SWITCH] = "switch",
        [RSI_CHOICE] = "choice", [RSI_SHAPE] = "shape", [RSI_FILE] = "file"};
    static const rsi_option none = {.integer = 1, .choices = "", .unset = true};
    const rsi_seat *seat = seat_of(r, "option");
    const rsi_option *option = seat ? rsi_option_find(seat->options, name) : NULL;
    if (option && option->type == type)
        return option;
    rsi_refuse(r, "the scenario has no %s parameter \"%s\"", kinds[type], name ? name : "");
    return &none;
}

int64_t rs_int(rs_rank *r, const char *name)
{
    return option_of(r, name, RSI_INT)->integer;
}

double rs_real(rs_rank *r, const char *name)
{
    return option_of(r, name, RSI_REAL)->real;
}

bool rs_switch(rs_rank *r, const char *name)
{
    const rsi_option *option = option_of(r, name, RSI_SWITCH);
    return !option->unset && option->integer;
}

rs_shape rs_sizes(rs_rank *r, const char *name)
{
    const rsi_option *option = option_of(r, name, RSI_SHAPE);
    rs_shape shape = {option->ndim, {0}};
    memcpy(shape.dims, option->dims, (size_t)option->ndim * sizeof *shape.dims);
    return shape;
}

int rs_choice(rs_rank *r, const char *name)
{
    const rsi_option *option = option_of(r, name, RSI_CHOICE);
    if (!option->unset && strcmp(name, "dtype") == 0) /* verify runs a variant in more than one */
        return (int)rs_default_dtype(r);
    return option->unset ? 0 : (int)option->integer;
}

bool rs_chose(rs_rank *r, const char *name, const char *choice)
{
    rsi_option other = *option_of(r, name, RSI_CHOICE);
    rsi_problem problem = {0};
    if (!other.unset && !rsi_option_set(&other, choice ? choice : "", &problem))
        rs_rank_fail(r, RS_ERR_INVALID, problem.text);
    return !other.unset && !problem.status && other.integer == rs_choice(r, name);
}

const uint8_t *rs_file(rs_rank *r, const char *name, int64_t *size)
{
    const rsi_option *option = option_of(r, name, RSI_FILE);
    const rsi_seat *seat = option->unset ? NULL : seat_of(r, "file");
    rsi_input file = seat ? seat->plan->files[option - seat->options->at] : (rsi_input){NULL, 0};
    if (size)
        *size = file.size;
    return (const uint8_t *)file.bytes;
}

static rsi_loaded claim(const rsi_seat *seat, const char *name)
{
    const rsi_stored *stored = rsi_safetensors_claim(seat->plan->loaded, name);
    if (!stored)
        return (rsi_loaded){0};
    rsi_loaded found = {rsi_safetensors_path(seat->plan->loaded),
                        stored->dtype,
                        {stored->shape.ndim},
                        stored->data};
    memcpy(found.shape.dims, stored->shape.dims, sizeof found.shape.dims);
    return found;
}

static rsi_loaded find_loaded(rs_rank *r, const char *name)
{
    const rsi_seat *seat = rsi_context_of(r)->user;
    rsi_loaded found = claim(seat, name);
    if (!found.data && seat->not_loaded && !*seat->not_loaded)
        rsi_copy_tail(seat->not_loaded, RSI_NAME_ROOM, name);
    return found;
}

rs_tensor *rs_loaded(rs_rank *r, const char *name)
{
    const rsi_seat *seat = seat_of(r, "loaded");
    rsi_loaded found = seat && name ? claim(seat, name) : (rsi_loaded){0};
    rs_tensor *copy = found.data ? rs_empty(r, found.dtype, found.shape) : NULL;
    if (copy)
        memcpy(rsi_write(copy, "loaded"), found.data, (size_t)rsi_bytes_of(copy));
    return copy;
}

static rsi_lane *lane_of(rs_rank *r, const char *op)
{
    const rsi_seat *seat = seat_of(r, op);
    return !seat || seat->lane ? (seat ? seat->lane : NULL)
                               : rsi_refuse(r, "%s: only a variant can do this", op);
}

bool rs_next_step(rs_rank *r)
{
    rsi_lane *lane = lane_of(r, "next_step");
    if (!lane)
        return false;
    rsi_context *context = rsi_context_of(r);
    rsi_seat *seat = context->user;
    if (seat->in_step) {
        rsi_unwind_scopes(context, seat->loop_depth);
        rs_span_end(r);
    }
    if (lane->step < context->steps)
        rsi_lane_next_step(lane);
    seat->in_step = lane->step > context->step && !rs_rank_status(r);
    context->step = lane->step;
    if (seat->in_step) {
        seat->loop_depth = context->depth;
        rs_scope_begin(r);
        rs_span_begin(r, "step");
    }
    return seat->in_step;
}

int64_t rs_step(rs_rank *r)
{
    const rsi_context *context = rsi_context_of(r);
    return context ? context->step : 0;
}

static const void *snapshot_data(const void *handle)
{
    return rsi_snapshot_data(handle);
}

static void snapshot_free(void *handle)
{
    rsi_snapshot_free(handle);
}

static void record(rs_rank *r, const char *name, const char *suffix, rs_tensor *x,
                   rsi_origin origin)
{
    static const rsi_keeper keeper = {snapshot_data, snapshot_free};
    rsi_lane *lane = lane_of(r, "record");
    if (!x || !name || x->rank != r) {
        rsi_refuse(r, "record \"%s\": the tensor is NULL or another rank's", name ? name : "");
        return;
    }
    if (!lane || rs_rank_status(r))
        return;
    char full[512];
    if (*suffix) {
        snprintf(full, sizeof full, "%s%s", name, suffix);
        name = full;
    }
    /* A file written by --save holds results too, and is welcome to --load. */
    if (lane->step <= 1)
        claim(x->storage->context->user, name);

    rsi_piece piece = {name, .origin = origin, .dtype = x->dtype,
                       .region =
                           origin == RSI_GLIMPSED ? x->placement.region : rsi_stated_region(x)};
    /* What is only observed must not fail where the scenario itself would not. */
    if (origin != RSI_ASKED && !rsi_is_readable(x))
        return;
    /* The access is checked at every step, so that --check-every hides no race. */
    if (rsi_read(x, "record") && rsi_lane_wants(lane, piece.region.ndim == 0)) {
        rsi_snapshot *snapshot = rsi_snapshot_take(x, "record");
        if (snapshot)
            rsi_lane_record(lane, &piece, &keeper, snapshot);
    }
}

void rs_record(rs_rank *r, const char *name, rs_tensor *x)
{
    record(r, name, "", x, RSI_ASKED);
}

void rs_record_params(rs_rank *r, rs_module *module)
{
    if (!module)
        rsi_refuse(r, "record_params: the module is NULL");
    for (int i = rs_param_count(module) - 1; i >= 0; i--) {
        rs_tensor *param = rs_param_at(module, i),
                  *grad = rs_has_grad(param) ? rs_grad(param) : NULL;
        if (grad)
            record(r, param->name, ".grad", grad, RSI_ASKED);
        rs_release(grad);
    }
    for (int i = 0; i < rs_param_count(module); i++)
        rs_record(r, rs_name_of(rs_param_at(module, i)), rs_param_at(module, i));
}

static void observe(rs_rank *r, rsi_observation what, const char *name, rs_tensor *x)
{
    static const char *const suffixes[] = {
        [RSI_SEE_OUTPUT] = ".output", [RSI_SEE_GRADIENT] = ".grad", [RSI_SEE_PARAMETER] = ""};
    record(r, name, suffixes[what], x, what == RSI_SEE_OUTPUT ? RSI_GLIMPSED : RSI_OBSERVED);
}

static void fail(rs_rank *r, rs_status status, const char *format, va_list args)
{
    char message[512];
    vsnprintf(message, sizeof message, format, args);
    rs_rank_fail(r, status, message);
}

bool rs_check(rs_rank *r, bool condition, const char *format, ...)
{
    const rsi_context *context = rsi_context_of(r);
    const rsi_seat *seat = context ? context->user : NULL;
    if (seat && seat->lane)
        seat->lane->checks++;
    va_list args;
    va_start(args, format);
    if (!condition)
        fail(r, RS_ERR_CHECK, format, args);
    va_end(args);
    return condition;
}

void rs_fail(rs_rank *r, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    fail(r, RS_ERR_INVALID, format, args);
    va_end(args);
}

bool rsi_take_seat(rs_rank *rank, rsi_seat *seat)
{
    rsi_context *context = rsi_context_of(rank);
    if (!context)
        return false;
    context->user = seat;
    context->seed = (uint64_t)rsi_integer_of(seat->options, "seed");
    context->steps = seat->plan->job.steps;
    context->dtype = (rs_dtype)rsi_integer_of(seat->options, "dtype");
    context->find_loaded = find_loaded;
    return true;
}

void rsi_run_lane(rsi_lane *lane)
{
    const rsi_plan *plan = lane->job->arg;
    const rsi_variant_info *info = &lane->job->terms.variants[lane->variant];
    int declared = plan->first_declared + info->twin;
    rsi_seat seat = {plan, &plan->variant_options[declared], lane};
    if (!rsi_take_seat(lane->rank, &seat))
        return;
    rsi_context *context = rsi_context_of(lane->rank);
    context->dtype = info->dtype;
    context->nudge = info->nudge;
    context->nudge_seed = (uint64_t)lane->variant;
    context->observe = lane->job->terms.verifying ? observe : NULL;
    if (lane->variant == lane->job->terms.subject && rs_rank_index(lane->rank) == 0)
        seat.not_loaded = (char *)plan->not_loaded;

    plan->scenario.variants[declared].body(lane->rank);

    for (int kind = 0; kind < RSI_MEMORY_KINDS; kind++)
        lane->peak_memory[kind] = rs_memory_peak(lane->rank, (rs_memory_kind)kind);
    lane->measured_memory = true;
    rsi_unwind_scopes(context, -1);
    context->user = NULL;
}
