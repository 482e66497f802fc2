/* The scenario functions that a rank calls for its options, its steps and its errors. */
#include "scenario_rank.h"

#include <stdarg.h>
#include <string.h>

#include "tensor.h"

static rsi_scenario_rank *scenario_rank_of(rs_rank *r, const char *op)
{
    const rsi_context *context = rsi_context_of(r);
    return context && context->user ? context->user
                                    : rsi_refuse(r, "%s: this rank runs no scenario", op);
}

rsi_scenario_rank *rsi_variant_rank_of(rs_rank *r, const char *op)
{
    rsi_scenario_rank *self = scenario_rank_of(r, op);
    return !self || self->run ? self : rsi_refuse(r, "%s: only a variant can do this", op);
}

/* Options stay readable after an error, so that code which divides by one need not check first. */
static const rsi_option *option_of(rs_rank *r, const char *name, rsi_option_type type)
{
    static const char *const kinds[] = {
        [RSI_INT] = "integer",   [RSI_REAL] = "real",   [RSI_SWITCH] = "switch",
        [RSI_CHOICE] = "choice", [RSI_SHAPE] = "shape", [RSI_FILE] = "file"};
    static const rsi_option none = {.integer = 1, .choices = "", .unset = true};
    const rsi_scenario_rank *self = scenario_rank_of(r, "option");
    const rsi_option *option = self ? rsi_option_find(self->options, name) : NULL;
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
    const rsi_scenario_rank *self = option->unset ? NULL : scenario_rank_of(r, "file");
    rsi_input file = self ? self->inputs->files[option - self->options->at] : (rsi_input){NULL, 0};
    if (self && option - self->options->at == RSI_LOAD_OPTION)
        file = self->inputs->loaded.files[0].input;
    if (size)
        *size = file.size;
    return (const uint8_t *)file.bytes;
}

static rsi_loaded as_loaded(const rsi_scenario_rank *self, const rsi_stored *stored)
{
    if (!stored)
        return (rsi_loaded){0};
    rsi_loaded found = {
        self->inputs->loaded.path, stored->dtype, {stored->shape.ndim}, stored->data};
    memcpy(found.shape.dims, stored->shape.dims, sizeof found.shape.dims);
    return found;
}

static rsi_loaded find_loaded(rs_rank *r, const char *name)
{
    const rsi_scenario_rank *self = rsi_context_of(r)->user;
    rsi_loaded found = as_loaded(self, rsi_claim_loaded(&self->inputs->loaded, name));
    if (!found.data && self->not_loaded && !*self->not_loaded)
        rsi_copy_tail(self->not_loaded, RSI_NAME_ROOM, name);
    return found;
}

rs_tensor *rs_loaded(rs_rank *r, const char *name)
{
    const rsi_scenario_rank *self = scenario_rank_of(r, "loaded");
    if (!self || !name)
        return NULL;
    const rsi_stored *loaded = rsi_claim_loaded(&self->inputs->loaded, name);
    const rsi_stored *restored = rsi_safetensors_claim(self->checkpoints->restored, name);
    rsi_loaded found = as_loaded(self, restored ? restored : loaded);
    rs_tensor *copy = found.data ? rs_empty(r, found.dtype, found.shape) : NULL;
    if (copy)
        memcpy(rsi_write(copy, "loaded"), found.data, (size_t)rsi_bytes_of(copy));
    return copy;
}

bool rs_next_step(rs_rank *r)
{
    rsi_scenario_rank *self = rsi_variant_rank_of(r, "next_step");
    if (!self)
        return false;
    rsi_context *context = rsi_context_of(r);
    if (self->in_step) {
        rsi_unwind_scopes(context, self->loop_depth);
        rs_span_end(r);
    }
    if (self->run->step < context->steps)
        rsi_run_next_step(self->run);
    else if (self->after_last_step)
        self->after_last_step(self);
    self->in_step = self->run->step > context->step && !rs_rank_status(r);
    context->step = self->run->step;
    if (self->in_step) {
        self->loop_depth = context->depth;
        rs_scope_begin(r);
        rs_span_begin(r, "step");
    }
    return self->in_step;
}

int64_t rs_step(rs_rank *r)
{
    const rsi_context *context = rsi_context_of(r);
    return context ? context->step : 0;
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
    const rsi_scenario_rank *self = context ? context->user : NULL;
    if (self && self->run)
        self->run->assertions++;
    va_list args;
    va_start(args, format);
    if (!condition)
        fail(r, RS_ERR_CHECK, format, args);
    va_end(args);
    return condition;
}

void rs_fail(rs_rank *r, const char *format, ...)
{
    const rsi_context *context = rsi_healthy_context(r);
    if (context && context->user)
        ((rsi_scenario_rank *)context->user)->refused_input = true;
    va_list args;
    va_start(args, format);
    fail(r, RS_ERR_INVALID, format, args);
    va_end(args);
}

bool rsi_enter_scenario(rs_rank *rank, rsi_scenario_rank *self)
{
    rsi_context *context = rsi_context_of(rank);
    if (!context)
        return false;
    const rsi_option *options = self->options->at;
    context->user = self;
    context->seed = (uint64_t)options[RSI_SEED_OPTION].integer;
    context->steps = self->steps;
    context->dtype = (rs_dtype)options[RSI_DTYPE_OPTION].integer;
    context->find_loaded = find_loaded;
    return true;
}
