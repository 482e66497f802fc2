/* Naming the cause when no rank can run: a rank's own error, a mismatch, or a hang. The earliest
 * step wins, and within a step causes are taken in rank order, never in the order they happened. */
#include <stdio.h>

#include "agreement.h"
#include "arithmetic.h"
#include "bus_state.h"
#include "communicator.h"
#include "describe.h"
#include "hang.h"
#include "scheduler.h"
#include "world_hooks.h"
#include "world_state.h"

static const rs_rank *first_failed_rank(const rs_world *world)
{
    const rs_rank *first = NULL;
    for (int i = 0; i < world->size; i++) {
        const rs_rank *rank = &world->ranks[i];
        if (rank->status && (!first || rsi_rank_step(rank) < rsi_rank_step(first)))
            first = rank;
    }
    return first;
}

static bool is_first_arrival(const rsi_call *call)
{
    for (const rsi_call *earlier = call; earlier-- != call->match->calls;)
        if (earlier->match)
            return false;
    return true;
}

static const rsi_call *first_mismatch(const rs_world *world)
{
    const rsi_call *first = NULL, *call;
    rsi_phrase difference;
    for (int i = 0; i < world->size; i++)
        TAILQ_FOREACH (call, &world->bus->endpoints[i].open_calls, open_link)
            if (call->match->state != RSI_COMPLETE && (!first || call->is.step < first->is.step) &&
                is_first_arrival(call) && !rsi_calls_agree(call->match, &difference))
                first = call;
    return first;
}

static bool describe_failure(const rs_rank *rank, const void *arg, bool detailed, rsi_line *line)
{
    const rs_rank *first = arg;
    snprintf(line->text, sizeof line->text, "%s", rank->error);
    const rsi_call *call = TAILQ_FIRST(&rsi_endpoint_of(rank)->open_calls);
    if (rank->status == RS_ERR_UNWAITED && call && call->is.kind == RSI_SEND &&
        call->match->arrived == 1)
        rsi_append(line->text, sizeof line->text, "; the send was never received");
    return rank->status && rsi_rank_step(rank) == rsi_rank_step(first);
}

static void report_mismatch(FILE *out, const rsi_call *call)
{
    rsi_phrase difference;
    rsi_calls_agree(call->match, &difference);
    const char *group = call->match->comm->name;
    if (rsi_kinds[call->is.kind].message)
        fprintf(out, "a receive met the wrong send in group %s: %s", group, difference.text);
    else
        fprintf(out, "mismatch in group %s: %s", group, difference.text);
    rsi_list_calls(out, call->match);
}

static int64_t earliest_blocked_step(const rs_world *world)
{
    int64_t step = INT64_MAX;
    for (int i = 0; i < world->size; i++)
        if (world->ranks[i].phase == RSI_BLOCKED)
            step = rsi_min(step, rsi_rank_step(&world->ranks[i]));
    return step;
}

void rsi_diagnose(rs_world *world)
{
    if (world->status || (!world->failing && world->detached == world->size))
        return;
    const rs_rank *failed = first_failed_rank(world);
    const rsi_call *mismatch = first_mismatch(world);
    /* Work that was never waited for says less than the mismatch in it. */
    if (failed && mismatch &&
        (failed->status == RS_ERR_UNWAITED || mismatch->is.step < rsi_rank_step(failed)))
        failed = NULL;

    rs_status status = RS_ERR_HANG;
    rsi_report report;
    bool writable = rsi_report_begin(&report);
    if (writable && failed) {
        status = failed->status;
        world->failed_step = rsi_rank_step(failed);
        rsi_fold(report.out, world, "\n", describe_failure, failed);
    } else if (writable && mismatch) {
        status = RS_ERR_MISMATCH;
        world->failed_step = mismatch->is.step;
        report_mismatch(report.out, mismatch);
    } else if (writable) {
        world->failed_step = earliest_blocked_step(world);
        rsi_report_hang(report.out, world);
    }
    world->report = rsi_report_end(&report, world);
    if (world->report)
        rsi_stop_world(world, status, world->report);
}
