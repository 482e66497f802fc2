/* Measured memory and traffic against the closed forms of docs/techniques.md. */
#include "driver.h"
#include "nets.h"
#include "text.h"

SUITE(costs);

enum { ELEMENT = sizeof(double) };

typedef struct {
    wrapper_kind kind;
    int ranks, replicas, units, steps, accumulate;
    int64_t width;
    bool bucket_each;
} job;

static int64_t unit_bytes(const job *j)
{
    return j->width * (j->width + 1) * ELEMENT;
}

static int64_t shard_bytes(const job *j)
{
    int shards = j->ranks / j->replicas;
    return (unit_bytes(j) / ELEMENT + shards - 1) / shards * ELEMENT;
}

static int64_t padded_bytes(const job *j)
{
    return shard_bytes(j) * (j->ranks / j->replicas);
}

static job draw_job(dice *d, wrapper_kind kind)
{
    job j = {kind, .replicas = kind == HYBRID ? (int)roll(d, 2, 3) : 1};
    j.ranks = j.replicas * (int)roll(d, 2, 5);
    j.units = (int)roll(d, 2, 4);
    j.accumulate = (int)roll(d, 1, 2);
    j.steps = 2 * j.accumulate;
    j.width = roll(d, 2, 6);
    j.bucket_each = roll(d, 0, 1);
    return j;
}

/* The root holds as much as each of the other units. */
static void train(rs_rank *r, void *arg)
{
    const job *j = arg;
    rs_module *net = chain(r, j->units, j->width);
    rs_add_child(net, rs_nn_linear(r, "root", j->width, j->width));
    net = wrap(net, r, j->kind, j->bucket_each ? 1 : 0, j->replicas);
    rs_optim_wrapper *wrapper = rs_optim_wrapper_new(rs_adam(net, 0.01), j->accumulate, 0);
    for (int step = 0; step < j->steps; step++) {
        rs_scope_begin(r);
        rs_wrapper_begin(wrapper, net);
        rs_tensor *loss = loss_of(net, own_batch(r, step, j->width));
        rs_wrapper_end(wrapper, net);
        rs_update_params(wrapper, loss);
        rs_scope_end(r, NULL);
    }
}

static void check_bytes(rs_rank *r, const char *what, int64_t measured, int64_t expected)
{
    rs_check(r, measured == expected, "%s: %lld bytes, not %lld", what, (long long)measured,
             (long long)expected);
}

static void check_memory(rs_rank *r, void *arg)
{
    const job *j = arg;
    train(r, arg);
    int64_t all = j->units + 1, model = all * unit_bytes(j), shards = all * shard_bytes(j);
    int64_t kept = model, parameters = model, kept_gradients = model, updated = model;
    int64_t gradients = model + (j->accumulate > 1 ? model : j->width * j->width * ELEMENT);
    if (j->kind >= FULL_SHARD) {
        int64_t before = rs_rank_index(r) % (j->ranks / j->replicas) * shard_bytes(j);
        kept = shards;
        parameters = shards + (j->kind == GRAD_OP ? all : 2) * padded_bytes(j);
        kept_gradients = 0;
        /* The root's gradient comes first here, and waits while the last unit is reduced. */
        gradients = shards - (j->accumulate > 1 ? 0 : 2 * shard_bytes(j)) + 2 * unit_bytes(j) +
                    padded_bytes(j);
        updated =
            all * (int64_t)fmax(0, fmin((double)shard_bytes(j), (double)(unit_bytes(j) - before)));
    }
    check_bytes(r, "parameters at rest", rs_memory_live(r, RS_MEMORY_PARAMETERS), kept);
    check_bytes(r, "gradients at rest", rs_memory_live(r, RS_MEMORY_GRADIENTS), kept_gradients);
    check_bytes(r, "activations at rest", rs_memory_live(r, RS_MEMORY_ACTIVATIONS), 0);
    check_bytes(r, "parameters", rs_memory_peak(r, RS_MEMORY_PARAMETERS), parameters);
    check_bytes(r, "gradients", rs_memory_peak(r, RS_MEMORY_GRADIENTS), gradients);
    check_bytes(r, "optimizer", rs_memory_peak(r, RS_MEMORY_OPTIMIZER), 2 * updated);
}

Test(costs, memory_matches_the_closed_forms)
{
    dice d = {1};
    for (int i = 0; i < 8 * WRAPPER_KINDS; i++) {
        job j = draw_job(&d, (wrapper_kind)(i % WRAPPER_KINDS));
        run_ranks(j.ranks, check_memory, &j);
    }
}

static void add_traffic(void *arg, const rsi_traffic *row)
{
    rsi_traffic *total = arg;
    if (strcmp(row->kind, total->kind) == 0) {
        total->calls += row->calls;
        total->bytes += row->bytes;
        total->wire_bytes += row->wire_bytes;
    }
}

/* `calls` and `bytes` are one rank's. A ring of `members` passes them on `passes` times. */
static void assert_traffic(const rs_world *world, const job *j, const char *kind, int64_t calls,
                           int64_t bytes, int members, int passes)
{
    rsi_traffic total = {.kind = kind};
    rsi_world_visit_traffic(world, add_traffic, &total);
    cr_assert_eq(total.calls, j->ranks * calls, "%s calls under kind %d", kind, j->kind);
    cr_assert_eq(total.bytes, j->ranks * bytes, "%s bytes under kind %d", kind, j->kind);
    /* Each rank's share of each call is rounded to whole bytes. */
    int64_t sent = j->ranks / members * bytes * passes * (members - 1);
    cr_assert_leq(llabs(total.wire_bytes - sent), total.calls, "%s sent under kind %d", kind,
                  j->kind);
}

Test(costs, traffic_matches_the_closed_forms)
{
    dice d = {2};
    for (int i = 0; i < 8 * WRAPPER_KINDS; i++) {
        job j = draw_job(&d, (wrapper_kind)(i % WRAPPER_KINDS));
        rs_world *world = rs_world_new(j.ranks);
        cr_assert_eq(rs_world_run(world, train, &j), RS_OK, "%s", rs_world_error(world));
        int64_t all = j.units + 1, updates = j.steps / j.accumulate, gathers = 0, scatters = 0;
        if (j.kind < FULL_SHARD) {
            int64_t buckets = j.bucket_each ? 2 * all : j.kind == SEPARATE ? all : 1;
            assert_traffic(world, &j, "all_reduce", updates * buckets,
                           updates * all * unit_bytes(&j), j.ranks, 2);
        } else {
            gathers = j.steps * (j.kind == GRAD_OP ? all : 2 * j.units + 1);
            scatters = j.steps * all;
            int64_t reductions = j.kind == HYBRID ? scatters : 0;
            assert_traffic(world, &j, "all_reduce", reductions, reductions * shard_bytes(&j),
                           j.replicas, 2);
        }
        int shards = j.ranks / j.replicas;
        assert_traffic(world, &j, "all_gather", gathers, gathers * padded_bytes(&j), shards, 1);
        assert_traffic(world, &j, "reduce_scatter", scatters, scatters * padded_bytes(&j), shards,
                       1);
        rs_world_free(world);
    }
}

/* Eight parameters of 400 kB. */
static void reduce_default_buckets(rs_rank *r, void *arg)
{
    rs_module *net = rs_sequential(r, NULL, 0);
    for (int i = 0; i < 8; i++)
        rs_add_param(net, (char[]){(char)('a' + i), 0}, rs_full(r, RS_F32, RS_SHAPE(100000), 0));
    rs_backward(rs_forward(rs_ddp_with(net, rs_world_group(r), 0, true), VECTOR(1)));
}

static void list_bucket(void *list, const rsi_event *event)
{
    if (event->rank == 0 && event->type == RSI_EVENT_ASYNC)
        rsi_append(list, sizeof(rsi_phrase), "%s:%lld ", event->label, (long long)event->bytes);
}

Test(costs, the_first_bucket_closes_at_one_mebibyte_and_holds_the_last_parameters)
{
    rs_world *world = rs_world_new(2);
    rsi_world_set_trace(world, 1000);
    cr_assert_eq(rs_world_run(world, reduce_default_buckets, NULL), RS_OK, "%s",
                 rs_world_error(world));
    rsi_phrase list = {""};
    rsi_world_visit_events(world, list_bucket, list.text);
    cr_assert_str_eq(list.text, "h:1200000 e:2000000 ");
    rs_world_free(world);
}
