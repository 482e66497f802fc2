/* Scopes own handles, and storage is reference-counted behind them. A step, a module's forward and
 * a backward node each have a scope, so f(g(x)) does not leak, and yet FSDP can free a weight in
 * mid-step.
 *
 * A module or an optimizer is many objects, perhaps from several scopes. It lists those that it
 * needs, and they move outwards with it, so that a live one never has a freed part. */
#include <inttypes.h>
#include <stdlib.h>

#include "context.h"

enum { NAMES_KEPT = 1024 };

typedef struct rsi_need {
    rsi_owned *part;
    struct rsi_need *next;
} need;

/* A ring of the latest freed handles that had a name. */
typedef struct rsi_freed_names {
    int64_t count;
    struct {
        const void *handle;
        char name[64];
    } entries[NAMES_KEPT];
} freed_names;

/* Keeps the list in order of depth. */
static void insert(rsi_context *context, rsi_owned *object, int depth)
{
    rsi_owned *before = TAILQ_LAST(&context->owned, rsi_owned_list);
    while (before && before->depth > depth)
        before = depth ? TAILQ_PREV(before, rsi_owned_list, link) : NULL;
    object->depth = depth;
    if (before)
        TAILQ_INSERT_AFTER(&context->owned, before, object, link);
    else
        TAILQ_INSERT_HEAD(&context->owned, object, link);
}

void rsi_add_to_scope(rsi_context *context, rsi_owned *object)
{
    insert(context, object, context->depth);
}

void rsi_disown(rsi_context *context, rsi_owned *object)
{
    if (object->depth >= 0)
        TAILQ_REMOVE(&context->owned, object, link);
    object->depth = -1;
}

/* ---- Living longer ---- */

static void move_out_to(rsi_context *context, rsi_owned *object, int depth)
{
    if (object->depth <= depth)
        return;
    rsi_disown(context, object);
    insert(context, object, depth);
    for (const need *next = object->needs; next; next = next->next)
        move_out_to(context, next->part, depth);
}

void rsi_own_for_good(rsi_context *context, rsi_owned *object)
{
    move_out_to(context, object, 0);
}

static void note_need(rs_rank *rank, rsi_owned *whole, rsi_owned *part)
{
    need *added = rsi_calloc(rank, 1, sizeof *added);
    if (added) {
        *added = (need){part, whole->needs};
        whole->needs = added;
    }
}

void rsi_needs(void *whole, void *part)
{
    if (!whole || !part)
        return;
    rsi_owned *owner = whole, *needed = part;
    rs_rank *rank = rsi_handle_rank(owner);
    if (rsi_handle_rank(needed) != rank) {
        rsi_refuse(rank, "a %s cannot hold another rank's %s", owner->kind->noun,
                   needed->kind->noun);
        return;
    }
    note_need(rank, owner, needed);
    move_out_to(rsi_rank_state(rank), needed, owner->depth);
}

void rsi_scope_end_into(rs_rank *rank, void *whole)
{
    rsi_context *context = rank ? rsi_rank_state(rank) : NULL;
    if (!context || context->depth == 0)
        return;
    int outer = --context->depth;
    /* They are the end of the list, and stay there until all are noted. */
    rsi_owned *owner = whole, *made;
    TAILQ_FOREACH_REVERSE(made, &context->owned, rsi_owned_list, link)
    {
        if (made->depth <= outer)
            break;
        made->depth = outer;
        if (owner)
            note_need(rank, owner, made);
    }
    for (const need *next = owner ? owner->needs : NULL; next; next = next->next)
        move_out_to(context, next->part, owner->depth);
}

/* ---- Freeing ---- */

/* Not by rsi_calloc: a name is not worth failing for, and a failed rank still frees. */
static void remember_name(rsi_context *context, const rsi_owned *object)
{
    const char *name = object->kind->name ? object->kind->name(object) : NULL;
    if (!name || !*name || context->ending)
        return;
    if (!context->freed_names)
        context->freed_names = calloc(1, sizeof(freed_names));
    freed_names *ring = context->freed_names;
    if (!ring)
        return;
    int64_t at = ring->count++ % NAMES_KEPT;
    ring->entries[at].handle = object;
    rsi_copy_tail(ring->entries[at].name, sizeof ring->entries[at].name, name);
}

void rsi_destroy(rsi_context *context, rsi_owned *object)
{
    rsi_disown(context, object);
    if (!object->kind) {
        free(object);
        return;
    }
    remember_name(context, object);
    for (need *gone = object->needs, *next; gone; gone = next) {
        next = gone->next;
        free(gone);
    }
    if (object->kind->release)
        object->kind->release(object);
    rsi_handle_free(object);
}

void rsi_unwind_scopes(rsi_context *context, int depth)
{
    context->ending = depth < 0;
    rsi_owned *last;
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misses that TAILQ_REMOVE moves the end
    while ((last = TAILQ_LAST(&context->owned, rsi_owned_list)) && last->depth > depth)
        rsi_destroy(context, last);
    context->depth = (int)rsi_max(depth, 0);
}

void rsi_refuse_freed(const void *handle, const rsi_owned_kind *kind, const char *op)
{
    rs_rank *rank = rsi_handle_rank(handle);
    if (rs_rank_status(rank))
        return;
    const rsi_context *context = rsi_rank_state(rank);
    rsi_phrase what = rsi_format("%s%sthe %s", op ? op : "", op ? ": " : "", kind->noun);
    const freed_names *ring = context->freed_names;
    for (int i = 0; ring && i < NAMES_KEPT; i++)
        if (ring->entries[i].handle == handle)
            rsi_append(what.text, sizeof what.text, " %s", ring->entries[i].name);
    int64_t step = rsi_freed_handle_step(handle);
    if (step > 0)
        rsi_append(what.text, sizeof what.text, " from step %" PRId64, step);
    rsi_refuse(rank, "%s was freed when its scope ended%s", what.text, kind->advice);
}
