#include "agreement.h"

#include <inttypes.h>

#include "blocks.h"
#include "communicator.h"
#include "rank_state.h"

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
    const rsi_comm *comm = a->match->comm;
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

static bool exchanges_agree(const rsi_match *match, rsi_phrase *difference)
{
    for (int from = 0; from < match->size; from++) {
        const rsi_call *sender = &match->calls[from];
        for (int to = 0; sender->match && to < match->size; to++) {
            const rsi_call *receiver = &match->calls[to];
            int64_t sent = rsi_block_size(sender, sender->offsets, to);
            int64_t expected = rsi_block_size(receiver, receiver->receive_offsets, from);
            if (receiver->match && sent != expected) {
                *difference = rsi_format("the counts differ: rank %d sends %" PRId64
                                         " elements to rank %d, which expects %" PRId64,
                                         rsi_member(match, from)->index, sent,
                                         rsi_member(match, to)->index, expected);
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

bool rsi_calls_agree(const rsi_match *match, rsi_phrase *difference)
{
    const rsi_call *first = NULL;
    uint64_t label = 0;
    bool labels_agree = true, uneven = false;
    for (int i = 0; i < match->size; i++) {
        const rsi_call *call = &match->calls[i];
        if (!call->match)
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
    return !(uneven && first->is.kind == RSI_ALL_TO_ALL) || exchanges_agree(match, difference);
}
