/* What scopes own, and how a handle that has outlived its scope is told from a live one. */
#ifndef RSI_SCOPE_H
#define RSI_SCOPE_H

#include <ranksim/tensor.h>
#include <sys/queue.h>

#include "handle.h"

typedef struct rsi_context rsi_context;

/* A type of handle. Either function may be NULL. */
typedef struct {
    const char *noun, *advice;               /* for the error when a freed one is used */
    const char *(*name)(const void *object); /* likewise; it may give NULL or "" */
    void (*release)(void *object);           /* frees what the object holds, not the object */
} rsi_owned_kind;

/* The head of anything that a scope owns. */
typedef struct rsi_owned {
    rsi_handle handle;
    TAILQ_ENTRY(rsi_owned) link;
    int depth;                  /* -1 if no scope owns it */
    const rsi_owned_kind *kind; /* NULL for plain memory, which is no handle */
    struct rsi_need *needs;
} rsi_owned;

#define RSI_ASSERT_FITS_HANDLE(type)                                                               \
    _Static_assert(sizeof(type) <= RSI_MOST_HANDLE_BYTES, #type " is too large for a handle")

/* Gives an object that has no scope to the innermost one. */
void rsi_add_to_scope(rsi_context *context, rsi_owned *object);

/* Takes an object from its scope; rsi_destroy frees it, owned or not. */
void rsi_disown(rsi_context *context, rsi_owned *object);
void rsi_destroy(rsi_context *context, rsi_owned *object);

/* Hands an object, and all that it needs, to the outermost scope. */
void rsi_own_for_good(rsi_context *context, rsi_owned *object);

/* From now on the handle `part` lives at least as long as `whole`. Either may be NULL. */
void rsi_needs(void *whole, void *part);

/* Ends the innermost scope and frees nothing: `whole` needs all that was made in it. If `whole` is
 * NULL, that passes to the enclosing scope. */
void rsi_scope_end_into(rs_rank *rank, void *whole);

/* Ends scopes until `depth` are open. */
void rsi_unwind_scopes(rsi_context *context, int depth);

/* Fails the rank of a freed handle, with an error that names it and `op`, unless that is NULL. */
void rsi_refuse_freed(const void *handle, const rsi_owned_kind *kind, const char *op);

/* The handle, or after such an error NULL, which every function accepts. Anything from a user goes
 * through this before a field of it is read. */
static inline void *rsi_live(const void *handle, const rsi_owned_kind *kind, const char *op)
{
    if (rsi_is_live(handle))
        return (void *)handle;
    if (handle)
        rsi_refuse_freed(handle, kind, op);
    return NULL;
}

/* The module or optimizer whose state a hook or a node uses, which may be freed before they run. */
typedef struct {
    const void *handle; /* NULL for none */
    const rsi_owned_kind *kind;
} rsi_guard;

static inline rsi_guard rsi_guard_of(const void *handle)
{
    return (rsi_guard){handle, ((const rsi_owned *)handle)->kind};
}

static inline bool rsi_guard_holds(rsi_guard guard, const char *op)
{
    return !guard.handle || rsi_live(guard.handle, guard.kind, op);
}

#endif
