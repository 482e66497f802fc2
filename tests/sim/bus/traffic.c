/* Counts of calls and bytes. */
#include "bus_support.h"
#include "trial.h"

SUITE(traffic);

enum { RANKS = 4, BLOCK = 6, BLOCK_BYTES = BLOCK * 4 };

static void call_twice(rs_rank *r, void *arg)
{
    for (int async = 0; async < 2; async++) {
        trial t = {*(trial_kind *)arg, RS_F32, RS_SUM, 1, BLOCK, .async = async};
        trial_begin(&t, rs_world_group(r));
        trial_end(&t, false);
    }
}

static void add_traffic(void *arg, const rsi_traffic *row)
{
    rsi_traffic *total = arg;
    cr_assert_str_eq(row->group, "world");
    if (strcmp(row->kind, total->kind) == 0) {
        total->calls += row->calls;
        total->bytes += row->bytes;
    }
    total->wire_bytes += row->wire_bytes;
}

Test(traffic, traffic_matches_the_closed_forms)
{
    /* The whole array in blocks, and the bytes sent by all ranks as a multiple of it. */
    const struct {
        const char *name;
        int64_t blocks;
        double sent;
    } forms[] = {
        [BROADCAST] = {"broadcast", 1, RANKS - 1},
        [REDUCE] = {"reduce", 1, RANKS - 1},
        [ALL_REDUCE] = {"all_reduce", 1, 2 * (RANKS - 1)},
        [ALL_GATHER] = {"all_gather", RANKS, RANKS - 1},
        [GATHER] = {"gather", RANKS, (RANKS - 1.0) / RANKS},
        [SCATTER] = {"scatter", RANKS, (RANKS - 1.0) / RANKS},
        [REDUCE_SCATTER] = {"reduce_scatter", RANKS, RANKS - 1},
        [ALL_TO_ALL] = {"all_to_all", RANKS, RANKS - 1},
        [SHIFT] = {"send", 1, RANKS},
    };
    for (trial_kind kind = 0; kind < TRIAL_KINDS; kind++) {
        rs_world *world = rs_world_new(RANKS);
        cr_assert_eq(rs_world_run(world, call_twice, &kind), RS_OK);
        rsi_traffic total = {.kind = forms[kind].name};
        rsi_world_visit_traffic(world, add_traffic, &total);
        int64_t whole = forms[kind].blocks * BLOCK_BYTES;
        cr_assert_eq(total.calls, 2 * RANKS, "%s", total.kind);
        cr_assert_eq(total.bytes, total.calls * whole, "%s", total.kind);
        cr_assert_eq((double)total.wire_bytes, 2 * forms[kind].sent * (double)whole, "%s",
                     total.kind);
        cr_assert_str_eq(rsi_world_group_of_size(world, RANKS), "world");
        cr_assert_null(rsi_world_group_of_size(world, 3));
        rs_world_free(world);
    }
}
