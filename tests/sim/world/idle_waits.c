/* What remote.h answers when the world is idle has one right value, under every schedule. */
#include <math.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "remote.h"

enum { RANKS = 4, SCHEDULES = 40, ROUNDS = 3 };

typedef struct {
    int tickets; /* only attempts touch it */
    atomic_int stage;
} shared_state;

typedef struct {
    shared_state *shared;
    int ticket;
} claim;

#define EXPECT(r, condition) expect(r, condition, #condition)

static void expect(rs_rank *r, bool holds, const char *condition)
{
    if (!holds)
        rs_rank_fail(r, RS_ERR_CHECK, condition);
}

static bool take_ticket(void *arg)
{
    claim *own = arg;
    own->ticket = own->shared->tickets++;
    return true;
}

static bool never(void *arg)
{
    return false;
}

static rs_work *post_barrier(rs_rank *r)
{
    rs_work *work = NULL;
    rsi_next_call_is_remote(r, (rsi_manner){0});
    rs_bus_barrier(rs_world_group(r), &work);
    return work;
}

static void attempts_go_in_rank_order(rs_rank *r, void *shared)
{
    for (int round = 0; round < ROUNDS; round++) {
        claim own = {.shared = shared};
        EXPECT(r,
               rsi_attempt_when_idle(r, take_ticket, &own, "a claim", INFINITY) == RSI_WAIT_DONE);
        EXPECT(r, own.ticket == round * RANKS + rs_rank_index(r));
    }
}

static void a_poll_waits_for_ranks_that_can_run(rs_rank *r, void *shared)
{
    rs_work *work = post_barrier(r);
    EXPECT(r, rsi_await_work(work, 0) == RSI_WAIT_DONE);
    rs_wait(work);
}

/* The last rank only polls, and rank 0 is the most patient. */
static void the_shortest_timeout_ends_first(rs_rank *r, void *shared)
{
    int patience = RANKS - 1 - rs_rank_index(r);
    EXPECT(r, rsi_attempt_when_idle(r, never, NULL, "a wait", patience) == RSI_WAIT_NOT_YET);
    claim own = {.shared = shared};
    rsi_attempt_when_idle(r, take_ticket, &own, "a claim", INFINITY);
    EXPECT(r, own.ticket == patience);
}

static void await_stage(shared_state *shared, int stage)
{
    while (shared->stage < stage)
        sched_yield();
}

/* Rank 1 computes for long and then sleeps. Rank 2's timeout must outlast the first. */
static void only_a_sleeper_runs_a_timeout_down(rs_rank *r, void *arg)
{
    shared_state *shared = arg;
    int self = rs_rank_index(r);
    if (self == 1) {
        rsi_rank_step_out(r);
        rsi_rank_stall(r, false);
        await_stage(shared, 1);
        rsi_rank_stall(r, true);
        await_stage(shared, 2);
        rsi_rank_step_in(r);
    }
    rs_work *work = post_barrier(r);
    if (self == 0)
        EXPECT(r, rsi_await_work(work, 0) == RSI_WAIT_NOT_YET_AWAY);
    if (self == 2)
        EXPECT(r, rsi_await_work(work, 1) == RSI_WAIT_NOT_YET_ASLEEP);
    shared->stage += self == 0 || self == 2;
    EXPECT(r, rsi_await_work(work, INFINITY) == RSI_WAIT_DONE);
    rs_wait(work);
}

static void a_rank_that_is_cut_short_causes_no_hang(rs_rank *r, void *shared)
{
    if (rs_rank_index(r) == 2)
        rsi_rank_cut_short(r);
    else
        EXPECT(r, rsi_attempt_when_idle(r, never, NULL, "a wait", INFINITY) == RSI_WAIT_CUT_SHORT);
}

static void an_endless_wait_is_a_hang(rs_rank *r, void *shared)
{
    if (rs_rank_index(r) == 3)
        rsi_attempt_when_idle(r, never, NULL, "a wait for nothing", INFINITY);
}

static const struct {
    void (*rank_code)(rs_rank *r, void *shared);
    rs_status status;
    const char *diagnosis;
} CASES[] = {
    {attempts_go_in_rank_order},
    {a_poll_waits_for_ranks_that_can_run},
    {the_shortest_timeout_ends_first},
    {only_a_sleeper_runs_a_timeout_down},
    {a_rank_that_is_cut_short_causes_no_hang},
    {an_endless_wait_is_a_hang, RS_ERR_HANG, "rank 3: in a wait for nothing"},
};

static bool passes(size_t index, int schedule)
{
    rs_world *world = rs_world_new(RANKS);
    rs_world_set_jobs(world, 1 + schedule % RANKS);
    rs_world_set_shuffle(world, (uint64_t)schedule);
    rs_status status = rs_world_run(world, CASES[index].rank_code, &(shared_state){0});
    const char *text = status ? rs_world_error(world) : "no error";
    bool right = status == CASES[index].status && (!status || strstr(text, CASES[index].diagnosis));
    if (!right)
        fprintf(stderr, "case %zu, schedule %d: %s\n", index, schedule, text);
    rs_world_free(world);
    return right;
}

int main(void)
{
    int failures = 0;
    for (size_t index = 0; index < sizeof CASES / sizeof *CASES; index++)
        for (int schedule = 0; schedule < SCHEDULES; schedule++)
            failures += !passes(index, schedule);
    return failures > 0;
}
