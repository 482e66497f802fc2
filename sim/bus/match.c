/* Matching: collectives by (group, sequence number), messages by (group, source, destination, tag)
 * in order. Nothing here depends on who arrives first, and for that reason the bus has no receive
 * from any source, no wait for any work and no poll. A send of any size waits for its receive, so
 * a program that relies on a library buffering small messages hangs here. */
#include "match.h"

#include <stdlib.h>

#include "bus_state.h"
#include "communicator.h"
#include "world_state.h"

enum { SENDER, RECEIVER };

static rsi_match *open_match(const rs_group *group, int size, struct rsi_match_queue *queue)
{
    rsi_match *match = calloc(1, sizeof *match + (size_t)size * sizeof(rsi_call));
    if (!match)
        return NULL;
    match->comm = group->comm;
    match->size = size;
    TAILQ_INSERT_TAIL(queue, match, queue_link);
    LIST_INSERT_HEAD(&group->rank->world->bus->matches, match, world_link);
    return match;
}

static rsi_call *take_position(rsi_match *match, int position, const rsi_call *request,
                               struct rsi_match_queue *queue)
{
    rsi_call *call = &match->calls[position];
    *call = *request;
    call->match = match;
    match->references++;
    if (++match->arrived == match->size)
        TAILQ_REMOVE(queue, match, queue_link);
    return call;
}

static rsi_call *join_collective(const rsi_call *request)
{
    rs_group *group = request->is.group;
    rsi_comm *comm = group->comm;
    if (!group->next_match) {
        rsi_match *opened = open_match(group, comm->size, &comm->pending);
        if (!opened)
            return NULL;
        for (int i = 0; i < comm->size; i++)
            if (!comm->members[i].next_match)
                comm->members[i].next_match = opened;
    }
    rsi_match *match = group->next_match;
    group->next_match = TAILQ_NEXT(match, queue_link);
    rsi_call *call = take_position(match, group->index, request, &comm->pending);
    call->is.number = ++group->collectives;
    return call;
}

static rsi_call *join_message(const rsi_call *request)
{
    rs_group *group = request->is.group, *peer = &group->comm->members[request->is.root];
    int position = request->is.kind == RSI_SEND ? SENDER : RECEIVER;
    struct rsi_match_queue *inbox = position == SENDER ? &peer->inbox : &group->inbox;

    int64_t number = request->is.notes.manner.in_order ? ++group->messages_in_order : 0;
    rsi_match *match;
    TAILQ_FOREACH (match, inbox, queue_link) {
        const rsi_call *other = &match->calls[1 - position];
        if (other->match && other->is.group == peer && other->is.root == group->index &&
            other->is.tag == request->is.tag && other->is.number == number)
            break;
    }
    match = match ? match : open_match(group, 2, inbox);
    if (!match)
        return NULL;
    match->message_ends[position] = group;
    match->message_ends[1 - position] = peer;
    rsi_call *call = take_position(match, position, request, inbox);
    call->is.number = number;
    return call;
}

rsi_call *rsi_join_match(const rsi_call *call)
{
    return rsi_kinds[call->is.kind].message ? join_message(call) : join_collective(call);
}

int rsi_waiting_sender(const rs_group *group, int tag)
{
    int first = -1;
    const rsi_match *match;
    TAILQ_FOREACH (match, &group->inbox, queue_link) {
        const rsi_call *send = &match->calls[SENDER];
        if (send->match && send->is.tag == tag && (first < 0 || send->is.group->index < first))
            first = send->is.group->index;
    }
    return first;
}

rs_rank *rsi_member(const rsi_match *match, int position)
{
    return match->message_ends[SENDER] ? match->message_ends[position]->rank
                                       : match->comm->members[position].rank;
}

void rsi_free_match(rsi_match *match)
{
    for (int i = 0; i < match->size; i++)
        rsi_free_call_buffers(&match->calls[i]);
    LIST_REMOVE(match, world_link);
    free(match);
}

void rsi_release_match(rsi_match *match)
{
    if (--match->references == 0)
        rsi_free_match(match);
}
