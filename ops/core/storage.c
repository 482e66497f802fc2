/* The bytes behind tensors, and the checks on every access: evicted, in flight, recorded. */
#include <stdlib.h>
#include <string.h>

#include "tensor.h"

typedef struct {
    int64_t begin, end;
} byte_range;

/* One tensor's part in an async call. */
struct rsi_flight {
    rsi_storage *storage;
    rs_work *work;
    byte_range range, readable;
    LIST_ENTRY(rsi_flight) link;
};

struct rsi_snapshot {
    rsi_storage *storage; /* NULL once it has a copy of its own */
    byte_range range;
    void *copy;
    LIST_ENTRY(rsi_snapshot) link;
};

static byte_range range_of(const rs_tensor *x)
{
    return (byte_range){x->offset, x->offset + rsi_bytes_of(x)};
}

static bool overlap(byte_range a, byte_range b)
{
    return rsi_max(a.begin, b.begin) < rsi_min(a.end, b.end);
}

rsi_storage *rsi_storage_new(rsi_context *context, int64_t bytes)
{
    rsi_storage *storage = rsi_calloc(context->rank, 1, sizeof *storage);
    char *data = rs_alloc(context->rank, bytes);
    if (!storage || !data) {
        free(storage);
        rs_free(data);
        return NULL;
    }
    *storage = (rsi_storage){context, data, bytes, .references = 1, .kind = RS_MEMORY_ACTIVATIONS};
    rsi_count_memory(context, storage->kind, bytes);
    return storage;
}

static void free_if_unused(rsi_storage *storage)
{
    if (storage->references == 0 && LIST_EMPTY(&storage->snapshots)) {
        rs_free(storage->data);
        free(storage);
    }
}

void rsi_storage_release(rsi_storage *storage)
{
    if (--storage->references == 0 && storage->data)
        rsi_count_memory(storage->context, storage->kind, -storage->bytes);
    free_if_unused(storage);
}

rs_tensor *rsi_count_as(rs_tensor *x, rs_memory_kind kind)
{
    if (!x)
        return NULL;
    rsi_storage *storage = x->storage;
    int64_t bytes = storage->data ? storage->bytes : 0;
    storage->context->live[storage->kind] -= bytes;
    storage->context->live[kind] += bytes;
    storage->kind = kind;
    return x;
}

static bool accessible(const rs_tensor *x, const char *op, bool writing)
{
    if (!rsi_usable_by(x, op))
        return false;
    const char *what = x->name ? x->name : "a tensor";
    if (!x->storage->data) {
        rsi_refuse(x->rank, "%s: %s is not in memory; FSDP frees parameters between their uses", op,
                   what);
        return false;
    }
    byte_range range = range_of(x);
    const rsi_flight *flight;
    LIST_FOREACH (flight, &x->storage->flights, link) {
        bool readable = rsi_max(range.begin, flight->range.begin) >= flight->readable.begin &&
                        rsi_min(range.end, flight->range.end) <= flight->readable.end;
        if (overlap(range, flight->range) && (writing || !readable)) {
            rsi_fail(x->rank, RS_ERR_RACE, "%s before wait: %s %s %s while %s is in flight",
                     writing ? "write" : "read", op, writing ? "writes" : "reads", what,
                     rsi_work_text(flight->work).text);
            return false;
        }
    }
    return true;
}

bool rsi_is_readable(const rs_tensor *x)
{
    return x->storage->data && LIST_EMPTY(&x->storage->flights);
}

/* With all the zeros that are owed up to its end. */
static char *data_of(const rs_tensor *x)
{
    rsi_storage *storage = x->storage;
    int64_t first = storage->bytes - storage->zeros_owed, end = range_of(x).end;
    if (end > first) {
        memset(storage->data + first, 0, (size_t)(end - first));
        storage->zeros_owed -= end - first;
    }
    return storage->data + x->offset;
}

const void *rsi_read(const rs_tensor *x, const char *op)
{
    return accessible(x, op, false) ? data_of(x) : NULL;
}

static bool copy_out(rs_rank *rank, rsi_snapshot *snapshot)
{
    int64_t bytes = snapshot->range.end - snapshot->range.begin;
    snapshot->copy = rs_alloc(rank, bytes);
    if (!snapshot->copy)
        return false;
    memcpy(snapshot->copy, snapshot->storage->data + snapshot->range.begin, (size_t)bytes);
    LIST_REMOVE(snapshot, link);
    snapshot->storage = NULL;
    return true;
}

/* The snapshots move and the storage stays, because the bus may hold its address. */
static bool protect_snapshots(const rs_tensor *x, bool all)
{
    for (rsi_snapshot *snapshot = LIST_FIRST(&x->storage->snapshots), *next; snapshot;
         snapshot = next) {
        next = LIST_NEXT(snapshot, link);
        if ((all || overlap(snapshot->range, range_of(x))) && !copy_out(x->rank, snapshot))
            return false;
    }
    return true;
}

static bool begin_write(rs_tensor *x, const char *op)
{
    if (!accessible(x, op, true) || !protect_snapshots(x, false))
        return false;
    x->storage->version++;
    return true;
}

void *rsi_write(rs_tensor *x, const char *op)
{
    return begin_write(x, op) ? data_of(x) : NULL;
}

void rsi_zero_lazily(rs_tensor *x, const char *op)
{
    if (!begin_write(x, op))
        return;
    rsi_storage *storage = x->storage;
    /* A use of a raw pointer would not tell us first. */
    if (storage->has_raw_reader || storage->has_raw_writer || rsi_bytes_of(x) < storage->bytes)
        memset(data_of(x), 0, (size_t)rsi_bytes_of(x));
    else
        storage->zeros_owed = storage->bytes;
}

void rsi_evict(rs_tensor *x)
{
    if (!x || !x->storage->data || !accessible(x, "evict", true) || !protect_snapshots(x, true))
        return;
    rsi_storage *storage = x->storage;
    rsi_count_memory(storage->context, storage->kind, -storage->bytes);
    rs_free(storage->data);
    storage->data = NULL;
    storage->zeros_owed = 0;
}

void *rsi_refill(rs_tensor *x)
{
    if (!rsi_usable(x))
        return NULL;
    rsi_storage *storage = x->storage;
    if (!storage->data) {
        storage->data = rs_alloc(x->rank, storage->bytes);
        rsi_count_memory(storage->context, storage->kind, storage->data ? storage->bytes : 0);
    }
    return storage->data;
}

static void land(void *arg)
{
    rsi_flight *flights = arg;
    for (int i = 0; i < 2; i++) {
        if (flights[i].storage) {
            LIST_REMOVE(&flights[i], link);
            rsi_storage_release(flights[i].storage);
        }
    }
    free(flights);
}

static void take_off(rsi_flight *flight, rs_work *work, rs_tensor *x, byte_range readable)
{
    *flight = (rsi_flight){x->storage, work, range_of(x), readable};
    x->storage->references++;
    LIST_INSERT_HEAD(&x->storage->flights, flight, link);
}

rs_work *rsi_in_flight(rs_work *work, rs_tensor *in, rs_tensor *out, bool in_kept)
{
    rsi_flight *flights = work ? rsi_calloc(rs_rank_of(in ? in : out), 2, sizeof *flights) : NULL;
    if (!flights)
        return work;
    bool inside = in_kept && in && out && in->storage == out->storage;
    if (in)
        take_off(&flights[0], work, in, range_of(in));
    if (out)
        take_off(&flights[1], work, out, inside ? range_of(in) : (byte_range){0, 0});
    rsi_work_on_end(work, land, flights);
    return work;
}

rsi_snapshot *rsi_snapshot_take(const rs_tensor *x, const char *op)
{
    enum { ALWAYS_COPIED = 64 };
    rsi_snapshot *snapshot = rsi_read(x, op) ? rsi_calloc(x->rank, 1, sizeof *snapshot) : NULL;
    if (!snapshot)
        return NULL;
    *snapshot = (rsi_snapshot){x->storage, range_of(x)};
    LIST_INSERT_HEAD(&x->storage->snapshots, snapshot, link);
    /* A write through a raw pointer would not tell us first. */
    if ((x->storage->has_raw_writer || rsi_bytes_of(x) <= ALWAYS_COPIED) &&
        !copy_out(x->rank, snapshot)) {
        rsi_snapshot_free(snapshot);
        return NULL;
    }
    return snapshot;
}

const void *rsi_snapshot_data(const rsi_snapshot *snapshot)
{
    return snapshot->storage ? snapshot->storage->data + snapshot->range.begin : snapshot->copy;
}

void rsi_snapshot_free(rsi_snapshot *snapshot)
{
    if (!snapshot)
        return;
    if (snapshot->storage) {
        LIST_REMOVE(snapshot, link);
        free_if_unused(snapshot->storage);
    }
    rs_free(snapshot->copy);
    free(snapshot);
}
