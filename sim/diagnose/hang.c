#include "hang.h"

#include "arithmetic.h"
#include "bus_state.h"
#include "communicator.h"
#include "cycle.h"
#include "describe.h"
#include "idle.h"
#include "world_state.h"

static bool describe_state(const rs_rank *rank, const void *arg, bool detailed, rsi_line *line)
{
    const rsi_call *call = rsi_endpoint_of(rank)->awaited;
    if (rank->phase != RSI_BLOCKED) {
        snprintf(line->text, sizeof line->text, "returned");
        return true;
    }
    if (!call) {
        snprintf(line->text, sizeof line->text, "in %s", rank->idle_wait->what);
        return true;
    }
    bool unreceived =
        call->is.kind == RSI_SEND && rsi_member(call->match, 1)->phase == RSI_DETACHED;
    snprintf(line->text, sizeof line->text, "in %s%s%s", call->is_async ? "the wait for " : "",
             rsi_placed_call_text(&call->is, detailed).text, unreceived ? ", never received" : "");
    if (call->match->comm->unclaimed > 0)
        rsi_append(line->text, sizeof line->text,
                   " (not every member has made a group of this name and list)");
    line->incomplete = call->match;
    return true;
}

static bool describe_history(const rs_rank *rank, const void *arg, bool detailed, rsi_line *line)
{
    const rsi_endpoint *endpoint = rsi_endpoint_of(rank);
    snprintf(line->text, sizeof line->text, "%s", endpoint->issued ? "" : "none");
    for (int64_t i = rsi_max(endpoint->issued - RSI_HISTORY, 0); i < endpoint->issued; i++)
        rsi_append(line->text, sizeof line->text, "%s%s", *line->text ? "\n      then " : "",
                   rsi_placed_call_text(&endpoint->history[i % RSI_HISTORY], detailed).text);
    return true;
}

/* The first absent member that is itself blocked. */
static const rs_rank *hang_blocker(const rs_rank *rank)
{
    const rsi_call *call = rsi_endpoint_of(rank)->awaited;
    const rsi_match *match = rank->phase == RSI_BLOCKED && call ? call->match : NULL;
    for (int i = 0; match && i < match->size; i++)
        if (!match->calls[i].match && rsi_member(match, i)->phase == RSI_BLOCKED)
            return rsi_member(match, i);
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

void rsi_report_hang(FILE *out, const rs_world *world)
{
    fputs("hang: no rank can go on\n  ", out);
    rsi_fold(out, world, "\n  ", describe_state, NULL);
    report_cycle(out, world);
    fputs("\n  last calls:\n    ", out);
    rsi_fold(out, world, "\n    ", describe_history, NULL);
}
