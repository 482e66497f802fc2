/* Seeded random programs of collectives on overlapping groups give the same bits, and a program
 * with a fault the same diagnosis, under every schedule. */
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "driver.h"
#include "trial.h"

enum { PROGRAMS = 32, SCHEDULES = 4, MOST_RANKS = 9, GROUPS = 4, CALLS = 30, IN_FLIGHT = 3 };

typedef struct {
    uint64_t seed;
    int size;
    rs_order order;
    int skipped_call; /* by rank 0, or -1 */
    uint64_t hashes[MOST_RANKS][CALLS];
} program;

static trial choose_trial(const program *p, int call, rs_group *group)
{
    uint64_t seed = p->seed * CALLS + (uint64_t)call;
    bool large = pick(seed, 0, 0, 150) == 0; /* enough for helper threads to join in */
    return (trial){
        .kind = (trial_kind)pick(seed, 0, 1, TRIAL_KINDS),
        .dtype = large ? RS_F64 : (rs_dtype)pick(seed, 0, 2, RS_E5M2 + 1),
        .op = (rs_op)pick(seed, 0, 3, RS_MAX + 1),
        .root = (int)pick(seed, 0, 4, rs_group_size(group)),
        .count = large ? 35000 : pick(seed, 0, 5, 40),
        .uneven = pick(seed, 0, 6, 2),
        .seed = seed,
        .async = pick(seed, 1, rs_group_index(group), 2),
        .in_place = pick(seed, 2, rs_group_index(group), 2),
    };
}

static void follow(rs_rank *r, void *arg)
{
    program *p = arg;
    int self = rs_rank_index(r);
    rs_group *groups[GROUPS] = {rs_world_group(r)};
    for (int i = 1; i < GROUPS; i++)
        groups[i] = rs_group_split(groups[0], "part", (int)pick(p->seed, i, self, 4) / 2 - i % 2,
                                   (int)pick(p->seed, -i, self, 3));

    trial trials[CALLS] = {0};
    for (int call = 0; call < CALLS + IN_FLIGHT; call++) {
        rs_group *group = groups[pick(p->seed, GROUPS, call, GROUPS)];
        if (call < CALLS && group && !(self == 0 && call == p->skipped_call)) {
            trials[call] = choose_trial(p, call, group);
            trial_begin(&trials[call], group);
        }
        int due = call - IN_FLIGHT;
        if (due >= 0 && trials[due].group)
            p->hashes[self][due] =
                trial_end(&trials[due], p->order == RS_ORDER_RANK && p->skipped_call < 0);
    }
}

/* A hash of every output, or of the diagnosis if there is one. */
static uint64_t outcome(program p, int schedule, bool *clean)
{
    rs_world *world = rs_world_new(p.size);
    rs_world_set_reduction(world, p.order, RS_ROUND_HOP);
    rs_world_set_jobs(world, schedule + 1);
    if (schedule > 0)
        rs_world_set_shuffle(world, p.seed + (uint64_t)schedule);
    if (schedule == 2)
        rsi_world_set_trace(world, 100);
    rs_status status = rs_world_run(world, follow, &p);
    const char *text = status ? rs_world_error(world) : rs_world_warning(world, 0);
    *clean = !text;
    if (text && p.skipped_call < 0)
        fprintf(stderr, "%s\n", text);
    uint64_t hash = text ? XXH3_64bits(text, strlen(text)) : XXH3_64bits(p.hashes, sizeof p.hashes);
    rs_world_free(world);
    return hash;
}

int main(void)
{
    int failures = 0, diagnosed = 0;
    for (int seed = 0; seed < PROGRAMS; seed++) {
        bool faulty = seed % 3 == 2, clean;
        program p = {(uint64_t)seed, 2 + seed % (MOST_RANKS - 1),
                     (rs_order)pick((uint64_t)seed, 0, 0, RS_ORDER_GLOO + 1), faulty ? seed : -1};
        uint64_t first = outcome(p, 0, &clean);
        bool same = true;
        for (int schedule = 1; schedule < SCHEDULES; schedule++)
            same &= outcome(p, schedule, &clean) == first;
        diagnosed += !clean;
        if (!same || (!clean && !faulty)) {
            fprintf(stderr, "program %d %s\n", seed, same ? "failed" : "depends on the schedule");
            failures++;
        }
    }
    printf("%d programs, %d with a diagnosis, %d failures\n", PROGRAMS, diagnosed, failures);
    return failures > 0 || diagnosed == 0;
}
