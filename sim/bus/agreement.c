/* Whether the calls of one meeting are the same call. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"

static bool differ(rsi_phrase *difference, const char *what)
{
    *difference = rsi_format("the %s differ", what);
    return false;
}

static bool blocks_agree(const rsi_call *a, const rsi_call *b, rsi_phrase *difference)
{
    if (!a->is.uneven && !b->is.uneven)
        return a->is.count == b->is.count || differ(difference, "counts");
    if (a->rows != b->rows)
        return differ(difference, "numbers of rows");
    const rsi_comm *comm = a->meeting->comm;
    for (int i = 0; i < comm->size; i++) {
        int64_t mine = rsi_block_size(a, a->offsets, i), theirs = rsi_block_size(b, b->offsets, i);
        if (mine != theirs) {
            *difference = rsi_format("the counts differ: the block of rank %d has %" PRId64
                                     " elements on rank %d and %" PRId64 " on rank %d",
                                     comm->members[i].rank->index, mine, a->is.group->rank->index,
                                     theirs, b->is.group->rank->index);
            return false;
        }
    }
    return true;
}

static bool exchanges_agree(const rsi_meeting *meeting, rsi_phrase *difference)
{
    for (int from = 0; from < meeting->size; from++) {
        const rsi_call *sender = &meeting->calls[from];
        for (int to = 0; sender->meeting && to < meeting->size; to++) {
            const rsi_call *receiver = &meeting->calls[to];
            int64_t sent = rsi_block_size(sender, sender->offsets, to);
            int64_t expected = rsi_block_size(receiver, receiver->receive_offsets, from);
            if (receiver->meeting && sent != expected) {
                *difference = rsi_format("the counts differ: rank %d sends %" PRId64
                                         " elements to rank %d, which expects %" PRId64,
                                         rsi_party(meeting, from)->index, sent,
                                         rsi_party(meeting, to)->index, expected);
                return false;
            }
        }
    }
    return true;
}

static bool pair_agrees(const rsi_call *a, const rsi_call *b, rsi_phrase *difference)
{
    const rsi_kind_traits *kind = &rsi_kinds[a->is.kind];
    if (a->is.kind != b->is.kind && !kind->message)
        return differ(difference, "kinds of call");
    if (a->is.dtype != b->is.dtype)
        return differ(difference, "dtypes");
    if (a->is.op != b->is.op)
        return differ(difference, "reduce ops");
    if (kind->rooted && a->is.root != b->is.root)
        return differ(difference, "roots");
    if (a->is.kind == RSI_ALL_TO_ALL && (a->is.uneven || b->is.uneven))
        return true; /* each has counts of its own */
    return blocks_agree(a, b, difference);
}

bool rsi_calls_agree(const rsi_meeting *meeting, rsi_phrase *difference)
{
    const rsi_call *first = NULL;
    uint64_t label = 0;
    bool labels_agree = true, uneven = false;
    for (int i = 0; i < meeting->size; i++) {
        const rsi_call *call = &meeting->calls[i];
        if (!call->meeting)
            continue;
        first = first ? first : call;
        if (!pair_agrees(first, call, difference))
            return false;
        uint64_t own = call->is.notes.label_hash;
        label = label ? label : own;
        labels_agree &= !own || own == label;
        uneven |= call->is.uneven;
    }
    if (!labels_agree)
        return differ(difference, "labels");
    return !(uneven && first->is.kind == RSI_ALL_TO_ALL) || exchanges_agree(meeting, difference);
}

/* A root often has a branch of its own, and the two ends of a message always do. */
static const char *site_to_compare(const rsi_call *call)
{
    const rsi_kind_traits *kind = &rsi_kinds[call->is.kind];
    bool exempt = kind->message || (kind->rooted && call->is.group->index == call->is.root);
    return exempt || !*call->is.notes.site ? NULL : call->is.notes.site;
}

static bool sites_agree(const rsi_meeting *meeting)
{
    const char *first = NULL;
    for (int i = 0; i < meeting->size; i++) {
        const char *site = site_to_compare(&meeting->calls[i]);
        first = first ? first : site;
        if (site && strcmp(site, first) != 0)
            return false;
    }
    return true;
}

void rsi_check_sites(rs_world *world, const rsi_meeting *meeting)
{
    if (sites_agree(meeting))
        return;
    /* Of several such meetings, keep one that does not depend on the schedule. */
    const rsi_call *lead = &meeting->calls[0];
    int64_t key = lead->issued * RS_MAX_RANKS + lead->is.group->rank->index;
    if (world->site_warning && key >= world->site_warning_key)
        return;

    rsi_report report;
    if (rsi_report_begin(&report)) {
        fprintf(report.out, "the members of group %s reach one collective from different places",
                meeting->comm->name);
        rsi_list_calls(report.out, meeting);
    }
    free(world->site_warning);
    world->site_warning = rsi_report_end(&report, world);
    world->site_warning_key = key;
}
