/* A rank's settings and memory counts, and the ways into its scopes (scope.c). */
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
    free(context->freed_names);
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

void rs_scope_begin(rs_rank *rank)
{
    rsi_context *context = rsi_context_of(rank);
    if (context)
        context->depth++;
}

_Static_assert(sizeof(rsi_owned) % _Alignof(max_align_t) == 0, "plain memory follows the head");

void *rsi_own(rs_rank *rank, size_t bytes, const rsi_owned_kind *kind)
{
    rsi_context *context = rsi_healthy_context(rank);
    rsi_owned *object = context ? rsi_handle_new(rank, bytes) : NULL;
    if (object) {
        object->kind = kind;
        rsi_add_to_scope(context, object);
    }
    return object;
}

void *rs_scope_alloc(rs_rank *rank, int64_t bytes)
{
    if (bytes < 0)
        return rsi_refuse(rank, "scope_alloc: the size is negative");
    rsi_context *context = rsi_healthy_context(rank);
    rsi_owned *head = context ? rsi_calloc(rank, 1, sizeof *head + (size_t)bytes) : NULL;
    if (!head)
        return NULL;
    rsi_add_to_scope(context, head);
    return head + 1;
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
