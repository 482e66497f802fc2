/* Naming the cause when no rank can run: a rank's own error, a mismatch, or a hang. The earliest
 * step wins, and within a step causes are taken in rank order, never in the order they happened. */
#include <stdlib.h>
#include <string.h>

#include "internal.h"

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
    for (const rsi_call *earlier = call; earlier-- != call->meeting->calls;)
        if (earlier->meeting)
            return false;
    return true;
}

static const rsi_call *first_mismatch(const rs_world *world)
{
    const rsi_call *first = NULL, *call;
    rsi_phrase difference;
    for (int i = 0; i < world->size; i++)
        TAILQ_FOREACH (call, &world->ranks[i].open_calls, open_link)
            if (call->meeting->state != RSI_COMPLETE &&
                (!first || call->is.step < first->is.step) && is_first_arrival(call) &&
                !rsi_calls_agree(call->meeting, &difference))
                first = call;
    return first;
}

static bool describe_failure(const rs_rank *rank, const void *arg, bool detailed, rsi_line *line)
{
    const rs_rank *first = arg;
    snprintf(line->text, sizeof line->text, "%s", rank->error);
    const rsi_call *call = TAILQ_FIRST(&rank->open_calls);
    if (rank->status == RS_ERR_UNWAITED && call && call->is.kind == RSI_SEND &&
        call->meeting->arrived == 1)
        rsi_append(line->text, sizeof line->text, "; the send was never received");
    return rank->status && rsi_rank_step(rank) == rsi_rank_step(first);
}

static void report_mismatch(FILE *out, const rsi_call *call)
{
    rsi_phrase difference;
    rsi_calls_agree(call->meeting, &difference);
    const char *group = call->meeting->comm->name;
    if (rsi_kinds[call->is.kind].message)
        fprintf(out, "a receive met the wrong send in group %s: %s", group, difference.text);
    else
        fprintf(out, "mismatch in group %s: %s", group, difference.text);
    rsi_list_calls(out, call->meeting);
}

static bool describe_state(const rs_rank *rank, const void *arg, bool detailed, rsi_line *line)
{
    const rsi_call *call = rank->awaited;
    if (rank->phase != RSI_BLOCKED) {
        snprintf(line->text, sizeof line->text, "returned");
        return true;
    }
    bool unreceived = call->is.kind == RSI_SEND && rsi_party(call->meeting, 1)->phase == RSI_GONE;
    snprintf(line->text, sizeof line->text, "in %s%s%s", call->staging ? "the wait for " : "",
             rsi_placed_call_text(&call->is, detailed).text, unreceived ? ", never received" : "");
    if (call->meeting->comm->unclaimed > 0)
        rsi_append(line->text, sizeof line->text,
                   " (not every member has made a group of this name and list)");
    line->lacking = call->meeting;
    return true;
}

static bool describe_history(const rs_rank *rank, const void *arg, bool detailed, rsi_line *line)
{
    snprintf(line->text, sizeof line->text, "%s", rank->issued ? "" : "none");
    for (int64_t i = rsi_max(rank->issued - RSI_HISTORY, 0); i < rank->issued; i++)
        rsi_append(line->text, sizeof line->text, "%s%s", *line->text ? "\n      then " : "",
                   rsi_placed_call_text(&rank->history[i % RSI_HISTORY], detailed).text);
    return true;
}

/* The first absent member that is itself blocked. */
static const rs_rank *hang_blocker(const rs_rank *rank)
{
    const rsi_meeting *meeting = rank->phase == RSI_BLOCKED ? rank->awaited->meeting : NULL;
    for (int i = 0; meeting && i < meeting->size; i++)
        if (!meeting->calls[i].meeting && rsi_party(meeting, i)->phase == RSI_BLOCKED)
            return rsi_party(meeting, i);
    return NULL;
}

static void report_cycle(FILE *out, const rs_world *world)
{
    enum { MOST_SHOWN = 8 };
    bool leads_nowhere[RS_MAX_RANKS] = {0};
    const rs_rank *start = NULL;
    for (int i = 0; i < world->size && !start; i++) {
        start = leads_nowhere[i] ? NULL : rsi_find_cycle(&world->ranks[i], hang_blocker);
        for (const rs_rank *rank = &world->ranks[i]; !start && rank && !leads_nowhere[rank->index];
             rank = hang_blocker(rank))
            leads_nowhere[rank->index] = true;
    }
    if (!start)
        return;

    int length = 1;
    const rs_rank *lowest = start;
    for (const rs_rank *rank = hang_blocker(start); rank != start;
         rank = hang_blocker(rank), length++)
        lowest = rank->index < lowest->index ? rank : lowest;
    fputs("\n  cycle: rank ", out);
    const rs_rank *rank = lowest;
    for (int i = 0; i < length && i < MOST_SHOWN; i++, rank = hang_blocker(rank))
        fprintf(out, "%d -> ", rank->index);
    if (length > MOST_SHOWN)
        fprintf(out, "... (%d ranks) -> ", length);
    fprintf(out, "%d", lowest->index);
}

static void report_hang(FILE *out, const rs_world *world)
{
    fputs("hang: no rank can go on\n  ", out);
    rsi_fold(out, world, "\n  ", describe_state, NULL);
    report_cycle(out, world);
    fputs("\n  last calls:\n    ", out);
    rsi_fold(out, world, "\n    ", describe_history, NULL);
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
    if (world->status || (!world->doomed && world->gone == world->size))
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
        report_hang(report.out, world);
    }
    world->report = rsi_report_end(&report, world);
    if (world->report)
        rsi_stop_world(world, status, world->report);
}
