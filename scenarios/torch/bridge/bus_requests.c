/* A script's requests for groups, calls and waits. */
#include <stdlib.h>
#include <string.h>

#include "arithmetic.h"
#include "layer.h"
#include "script_rank.h"

/* Makes an array of pointers reach to `index`, with NULL in its new places. */
static bool reach(rsi_script_rank *self, void *array, int64_t *count, int64_t index)
{
    enum { MOST = 1 << 20 };
    if (index >= 0 && index < *count)
        return true;
    void **grown = index >= 0 && index < MOST
                       ? rsi_calloc(self->rank, 2 * (size_t)index + 8, sizeof *grown)
                       : NULL;
    if (!grown)
        return !rsi_fail(self->rank, RS_ERR_INVALID, "a rank has at most %d groups or works", MOST);
    void **old;
    memcpy((void *)&old, array, sizeof old);
    if (old)
        memcpy((void *)grown, (void *)old, (size_t)*count * sizeof *old);
    free((void *)old);
    memcpy(array, (void *)&grown, sizeof grown);
    *count = 2 * index + 8;
    return true;
}

static rs_group **group_numbered(rsi_script_rank *self, int64_t number)
{
    return reach(self, (void *)&self->groups, &self->group_count, number) ? &self->groups[number]
                                                                          : NULL;
}

static rs_work **work_numbered(rsi_script_rank *self, int64_t number)
{
    return reach(self, (void *)&self->works, &self->work_count, number) ? &self->works[number]
                                                                        : NULL;
}

/* For free(). NULL if there is no list, or after failing the rank. */
static int64_t *integers_of(rsi_script_rank *self, const json_t *list, int count)
{
    int64_t *values = list ? rsi_calloc(self->rank, (size_t)count, sizeof *values) : NULL;
    for (int i = 0; values && i < count; i++)
        values[i] = json_integer_value(json_array_get(list, (size_t)i));
    return values;
}

/* Without a name, it is the world's. */
static json_t *serve_group(rsi_script_rank *self, json_t *request)
{
    json_int_t number;
    const char *name = NULL;
    json_t *members = NULL;
    if (!rsi_unpack(self, request, "{sI s?s s?o}", "group", &number, "name", &name, "members",
                    &members))
        return NULL;
    rs_group **group = group_numbered(self, number);
    int count = (int)json_array_size(members);
    int *ranks = rsi_calloc(self->rank, (size_t)count, sizeof *ranks);
    for (int i = 0; ranks && i < count; i++)
        ranks[i] = (int)json_integer_value(json_array_get(members, (size_t)i));
    if (group && ranks)
        *group = name ? rs_group_new(self->rank, name, ranks, count) : rs_world_group(self->rank);
    free(ranks);
    return NULL;
}

typedef enum {
    BARRIER,
    BROADCAST,
    REDUCE,
    ALL_REDUCE,
    ALL_GATHER,
    GATHER,
    SCATTER,
    REDUCE_SCATTER,
    ALL_TO_ALL,
    SEND,
    RECV,
    KINDS
} call_kind;

typedef struct {
    call_kind kind;
    rs_group *group;
    void *in, *out;
    int64_t count;
    int64_t *counts, *receive_counts; /* if the blocks are uneven */
    rs_dtype dtype;
    rs_op op;
    int root, tag;
} bus_call;

static rs_status post(const bus_call *c, rs_work **work)
{
    switch (c->kind) {
    case BARRIER: return rs_bus_barrier(c->group, work);
    case BROADCAST:
        return rs_bus_broadcast(c->group, c->in ? c->in : c->out, c->count, c->dtype, c->root,
                                work);
    case REDUCE:
        return rs_bus_reduce(c->group, c->in, c->out, c->count, c->dtype, c->op, c->root, work);
    case ALL_REDUCE:
        return rs_bus_all_reduce(c->group, c->in, c->out, c->count, c->dtype, c->op, work);
    case ALL_GATHER:
        return c->counts
                   ? rs_bus_all_gather_v(c->group, c->in, c->out, c->counts, 1, c->dtype, work)
                   : rs_bus_all_gather(c->group, c->in, c->out, c->count, c->dtype, work);
    case GATHER: return rs_bus_gather(c->group, c->in, c->out, c->count, c->dtype, c->root, work);
    case SCATTER: return rs_bus_scatter(c->group, c->in, c->out, c->count, c->dtype, c->root, work);
    case REDUCE_SCATTER:
        return c->counts ? rs_bus_reduce_scatter_v(c->group, c->in, c->out, c->counts, c->dtype,
                                                   c->op, work)
                         : rs_bus_reduce_scatter(c->group, c->in, c->out, c->count, c->dtype, c->op,
                                                 work);
    case ALL_TO_ALL:
        return rs_bus_all_to_all_v(c->group, c->in, c->out, c->counts, c->receive_counts, c->dtype,
                                   work);
    case SEND: return rs_bus_send(c->group, c->in, c->count, c->dtype, c->root, c->tag, work);
    default: return rs_bus_recv(c->group, c->out, c->count, c->dtype, c->root, c->tag, work);
    }
}

static rs_work **posted_work(rsi_script_rank *self, json_t *request)
{
    json_int_t number;
    rs_work **work =
        rsi_unpack(self, request, "{sI}", "work", &number) ? work_numbered(self, number) : NULL;
    return work && *work ? work : NULL;
}

static json_t *serve_wait(rsi_script_rank *self, json_t *request)
{
    rs_work **work = posted_work(self, request);
    rsi_wait_end end = work ? rsi_await_work(*work, rsi_patience_of(request)) : RSI_WAIT_DONE;
    if (work && end == RSI_WAIT_DONE) {
        rs_wait(*work);
        *work = NULL;
    }
    return rsi_wait_reply(end, NULL);
}

static rsi_manner manner_of(rsi_script_rank *self, const json_t *request)
{
    static const char *const backends[] = {[RSI_GLOO] = "gloo", [RSI_NCCL] = "nccl"};
    const char *backend = json_string_value(json_object_get(request, "backend"));
    return (rsi_manner){
        .backend = backend ? rsi_position_of(self, backend, backends, RSI_COUNT(backends)) : 0,
        .ignored_tag = (int)json_integer_value(json_object_get(request, "ignored_tag")),
        .in_order = json_is_true(json_object_get(request, "in_order")),
        .blocks = json_object_get(request, "patience") != NULL,
        .unordered = json_is_true(json_object_get(request, "unordered")),
        .has_stream = json_object_get(request, "stream") != NULL,
        .stream = (int)json_integer_value(json_object_get(request, "stream")),
    };
}

/* With a "patience", it goes on to wait. */
static json_t *serve_call(rsi_script_rank *self, json_t *request)
{
    static const char *const kinds[KINDS] = {"barrier",    "broadcast", "reduce",  "all_reduce",
                                             "all_gather", "gather",    "scatter", "reduce_scatter",
                                             "all_to_all", "send",      "recv"};
    const char *kind, *site, *dtype = "u8", *op = "sum";
    json_int_t group, number, in = -1, out = -1, count = 0;
    json_t *counts = NULL, *receive_counts = NULL;
    bus_call call = {0};
    if (!rsi_unpack(self, request, "{ss ss sI sI s?I s?I s?I s?s s?s s?i s?i s?o s?o}", "kind",
                    &kind, "site", &site, "group", &group, "work", &number, "source", &in, "target",
                    &out, "count", &count, "dtype", &dtype, "op", &op, "root", &call.root, "tag",
                    &call.tag, "counts", &counts, "receive_counts", &receive_counts))
        return NULL;
    rs_group **found = group_numbered(self, group);
    rs_work **work = work_numbered(self, number);
    if (!found || !work)
        return NULL;
    call.kind = (call_kind)rsi_position_of(self, kind, kinds, KINDS);
    call.group = *found;
    call.in = rsi_buffer_at(self, in);
    call.out = rsi_buffer_at(self, out);
    call.count = count;
    call.counts = integers_of(self, counts, rs_group_size(call.group));
    call.receive_counts = integers_of(self, receive_counts, rs_group_size(call.group));
    call.dtype = rsi_dtype_named(self, dtype);
    call.op = rsi_op_named(self, op);

    rsi_manner manner = manner_of(self, request);
    rs_call_site(self->rank, site);
    rsi_next_call_is_remote(self->rank, manner);
    post(&call, work);
    free(call.counts);
    free(call.receive_counts);
    rsi_streams_advance(&self->link.output, rsi_logical_time(self->rank));
    return manner.blocks ? serve_wait(self, request) : NULL;
}

static json_t *serve_forget(rsi_script_rank *self, json_t *request)
{
    rs_work **work = posted_work(self, request);
    if (work) {
        rsi_forget_work(*work);
        *work = NULL;
    }
    return NULL;
}

static json_t *serve_batch(rsi_script_rank *self, json_t *request)
{
    if (json_is_true(json_object_get(request, "begins")))
        rs_batch_begin(self->rank);
    else
        rs_batch_end(self->rank);
    return NULL;
}

typedef struct {
    const rs_group *group;
    int tag, sender;
} group_question;

static bool has_all_members(void *arg)
{
    return rsi_group_is_complete(((group_question *)arg)->group);
}

static bool has_sender(void *arg)
{
    group_question *asked = arg;
    asked->sender = rsi_waiting_sender(asked->group, asked->tag);
    return asked->sender >= 0;
}

static json_t *await_group(rsi_script_rank *self, json_t *request, bool (*attempt)(void *arg))
{
    json_int_t number;
    const char *what;
    group_question asked = {0};
    if (!rsi_unpack(self, request, "{sI ss s?i}", "group", &number, "what", &what, "tag",
                    &asked.tag))
        return NULL;
    rs_group **group = group_numbered(self, number);
    if (!group || !*group)
        return NULL;
    asked.group = *group;
    rsi_wait_end end =
        rsi_attempt_when_idle(self->rank, attempt, &asked, what, rsi_patience_of(request));
    return rsi_wait_reply(end, json_integer(asked.sender));
}

static json_t *serve_members(rsi_script_rank *self, json_t *request)
{
    return await_group(self, request, has_all_members);
}

/* For a receive from any member. */
static json_t *serve_sender(rsi_script_rank *self, json_t *request)
{
    return await_group(self, request, has_sender);
}

const rsi_request_kind rsi_bus_requests[] = {
    {"call", serve_call},     {"wait", serve_wait},
    {"forget", serve_forget}, {"batch", serve_batch},
    {"group", serve_group},   {"members", serve_members},
    {"sender", serve_sender}, {0},
};
