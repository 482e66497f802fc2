/* Matching: collectives by (group, sequence number), messages by (group, source, destination, tag)
 * in order. Nothing here depends on who arrives first. */
#include <stdlib.h>

#include "internal.h"

enum { SENDER, RECEIVER };

static rsi_meeting *open_meeting(const rs_group *group, int size, struct rsi_meeting_queue *queue)
{
    rsi_meeting *meeting = calloc(1, sizeof *meeting + (size_t)size * sizeof(rsi_call));
    if (!meeting)
        return NULL;
    meeting->comm = group->comm;
    meeting->size = size;
    TAILQ_INSERT_TAIL(queue, meeting, queue_link);
    LIST_INSERT_HEAD(&group->rank->world->meetings, meeting, world_link);
    return meeting;
}

static rsi_call *take_place(rsi_meeting *meeting, int place, const rsi_call *request,
                            struct rsi_meeting_queue *queue)
{
    rsi_call *call = &meeting->calls[place];
    *call = *request;
    call->meeting = meeting;
    meeting->references++;
    if (++meeting->arrived == meeting->size)
        TAILQ_REMOVE(queue, meeting, queue_link);
    return call;
}

static rsi_call *join_collective(const rsi_call *request)
{
    rs_group *group = request->is.group;
    rsi_comm *comm = group->comm;
    if (!group->next_meeting) {
        rsi_meeting *opened = open_meeting(group, comm->size, &comm->gathering);
        if (!opened)
            return NULL;
        for (int i = 0; i < comm->size; i++)
            if (!comm->members[i].next_meeting)
                comm->members[i].next_meeting = opened;
    }
    rsi_meeting *meeting = group->next_meeting;
    group->next_meeting = TAILQ_NEXT(meeting, queue_link);
    rsi_call *call = take_place(meeting, group->index, request, &comm->gathering);
    call->is.number = ++group->collectives;
    return call;
}

static rsi_call *join_message(const rsi_call *request)
{
    rs_group *group = request->is.group, *peer = &group->comm->members[request->is.root];
    int place = request->is.kind == RSI_SEND ? SENDER : RECEIVER;
    struct rsi_meeting_queue *inbox = place == SENDER ? &peer->inbox : &group->inbox;

    rsi_meeting *meeting;
    TAILQ_FOREACH (meeting, inbox, queue_link) {
        const rsi_call *other = &meeting->calls[1 - place];
        if (other->meeting && other->is.group == peer && other->is.root == group->index &&
            other->is.tag == request->is.tag)
            break;
    }
    meeting = meeting ? meeting : open_meeting(group, 2, inbox);
    if (!meeting)
        return NULL;
    meeting->message_ends[place] = group;
    meeting->message_ends[1 - place] = peer;
    return take_place(meeting, place, request, inbox);
}

rsi_call *rsi_join_meeting(const rsi_call *call)
{
    return rsi_kinds[call->is.kind].message ? join_message(call) : join_collective(call);
}

rs_rank *rsi_party(const rsi_meeting *meeting, int place)
{
    return meeting->message_ends[SENDER] ? meeting->message_ends[place]->rank
                                         : meeting->comm->members[place].rank;
}

void rsi_free_call_buffers(rsi_call *call)
{
    rs_free(call->staging);
    rs_free(call->offsets);
    rs_free(call->receive_offsets);
    call->staging = call->offsets = call->receive_offsets = NULL;
}

void rsi_free_meeting(rsi_meeting *meeting)
{
    for (int i = 0; i < meeting->size; i++)
        rsi_free_call_buffers(&meeting->calls[i]);
    LIST_REMOVE(meeting, world_link);
    free(meeting);
}

void rsi_release_meeting(rsi_meeting *meeting)
{
    if (--meeting->references == 0)
        rsi_free_meeting(meeting);
}
