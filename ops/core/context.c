/* A rank's settings, scopes and memory counts.
 *
 * Scopes own handles, and storage is reference-counted behind them. A step, a module's forward and
 * a backward node each have a scope, so f(g(x)) does not leak, and yet FSDP can free a weight in
 * mid-step. */
#include "context.h"

#include <stdlib.h>

static void release_context(void *state)
{
    rsi_context *context = state;
    rsi_unwind_scopes(context, -1);
    for (rsi_hook *hook = STAILQ_FIRST(&context->after_backward), *next; hook; hook = next) {
        next = STAILQ_NEXT(hook, link);
        free(hook);
    }
    free(context);
}

rsi_context *rsi_context_of(rs_rank *rank)
{
    rsi_context *context = rank ? rsi_rank_state(rank) : NULL;
    if (context || !rank)
        return context;
    context = rsi_calloc(rank, 1, sizeof *context);
    if (!context)
        return NULL;
    context->rank = rank;
    context->dtype = RS_F32;
    context->grad_enabled = true;
    TAILQ_INIT(&context->owned);
    STAILQ_INIT(&context->after_backward);
    rsi_rank_set_state(rank, context, release_context);
    return context;
}

rsi_context *rsi_healthy_context(rs_rank *rank)
{
    return rs_rank_status(rank) ? NULL : rsi_context_of(rank);
}

rs_dtype rs_default_dtype(rs_rank *rank)
{
    rsi_context *context = rsi_context_of(rank);
    return context ? context->dtype : RS_F32;
}

void rs_set_default_dtype(rs_rank *rank, rs_dtype dtype)
{
    rsi_context *context = rsi_healthy_context(rank);
    if (!rs_dtype_is_float(dtype))
        rsi_refuse(rank, "set_default_dtype: %s is not a float type", rs_dtype_name(dtype));
    else if (context)
        context->dtype = dtype;
}

void rs_set_seed(rs_rank *rank, uint64_t seed)
{
    rsi_context *context = rsi_healthy_context(rank);
    if (context)
        context->seed = seed;
}

static void append_owned(rsi_context *context, rsi_owned *object)
{
    object->depth = context->depth;
    TAILQ_INSERT_TAIL(&context->owned, object, link);
}

void *rsi_own(rs_rank *rank, size_t bytes, void (*release)(void *object))
{
    rsi_context *context = rsi_healthy_context(rank);
    rsi_owned *object = context ? rsi_calloc(rank, 1, bytes) : NULL;
    if (object) {
        object->release = release;
        append_owned(context, object);
    }
    return object;
}

void rsi_disown(rsi_context *context, rsi_owned *object)
{
    if (object->depth >= 0)
        TAILQ_REMOVE(&context->owned, object, link);
    object->depth = -1;
}

void rsi_own_for_good(rsi_context *context, rsi_owned *object)
{
    rsi_disown(context, object);
    object->depth = 0;
    TAILQ_INSERT_HEAD(&context->owned, object, link);
}

void rsi_destroy(rsi_context *context, rsi_owned *object)
{
    rsi_disown(context, object);
    if (object->release)
        object->release(object);
    free(object);
}

void rsi_unwind_scopes(rsi_context *context, int depth)
{
    rsi_owned *last;
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misses that TAILQ_REMOVE moves the end
    while ((last = TAILQ_LAST(&context->owned, rsi_owned_list)) && last->depth > depth)
        rsi_destroy(context, last);
    context->depth = (int)rsi_max(depth, 0);
}

void rs_scope_begin(rs_rank *rank)
{
    rsi_context *context = rsi_context_of(rank);
    if (context)
        context->depth++;
}

rs_tensor *rs_scope_end(rs_rank *rank, rs_tensor *result)
{
    rsi_context *context = rsi_context_of(rank);
    if (!context || context->depth == 0)
        return rsi_refuse(rank, "scope_end: no scope has begun");
    rsi_owned *kept = (rsi_owned *)result;
    bool moves = kept && kept->depth == context->depth;
    if (moves)
        rsi_disown(context, kept);
    rsi_unwind_scopes(context, context->depth - 1);
    if (moves)
        append_owned(context, kept);
    return rs_rank_status(rank) ? NULL : result;
}

void *rs_scope_alloc(rs_rank *rank, int64_t bytes)
{
    if (bytes < 0)
        return rsi_refuse(rank, "scope_alloc: the size is negative");
    rsi_owned *head = rsi_own(rank, sizeof *head + (size_t)bytes, NULL);
    return head ? head + 1 : NULL;
}

static void note_peaks(rsi_context *context)
{
    for (int kind = 0; kind <= RS_MEMORY_TOTAL; kind++)
        context->peak[kind] = rsi_max(context->peak[kind], context->live[kind]);
}

void rsi_count_memory(rsi_context *context, rs_memory_kind kind, int64_t bytes)
{
    /* Before the change and not after it, so that a tensor which is made and at once named a
     * parameter never counts as an activation. */
    note_peaks(context);
    context->live[kind] += bytes;
    context->live[RS_MEMORY_TOTAL] += bytes;
}

int64_t rs_memory_live(rs_rank *rank, rs_memory_kind kind)
{
    rsi_context *context = rsi_context_of(rank);
    return context && (unsigned)kind <= RS_MEMORY_TOTAL ? context->live[kind] : 0;
}

int64_t rs_memory_peak(rs_rank *rank, rs_memory_kind kind)
{
    rsi_context *context = rsi_context_of(rank);
    if (!context || (unsigned)kind > RS_MEMORY_TOTAL)
        return 0;
    return rsi_max(context->peak[kind], context->live[kind]);
}
