/* Would this program also finish on NCCL? The bus, like gloo, lets async calls overtake each other.
 * NCCL is modelled beside it as one in-order queue a rank, in which a call, or a batch, passes
 * only when it is at the head on every member. Calls left in a cycle at the end are a warning:
 * crossed calls on two groups do this, as does a send and receive pair outside a batch. */
#include "nccl_order.h"

#include <stdlib.h>

#include "cycle.h"
#include "describe.h"
#include "world_hooks.h"
#include "world_state.h"

typedef struct rsi_nccl_queue {
    rsi_call *head, *tail;
    rsi_call *unreached; /* the first call after the head's batch */
    int64_t length;
    bool stuck, due; /* due: it may be able to advance */
    struct rsi_nccl_queue *next_due;
} call_queue;

bool rsi_create_nccl_queues(rs_world *world)
{
    world->nccl_queues = calloc((size_t)world->size, sizeof(call_queue));
    return world->nccl_queues != NULL;
}

void rsi_free_nccl_queues(rs_world *world)
{
    free(world->nccl_queues);
}

static call_queue *queue_of(const rs_rank *rank)
{
    return &rank->world->nccl_queues[rank->index];
}

static bool has_passed(const rsi_call *call)
{
    return call->match->nccl_reached == call->match->size;
}

static void make_due(call_queue *queue, call_queue **due)
{
    if (!queue->due) {
        queue->due = true;
        queue->next_due = *due;
        *due = queue;
    }
}

static void reach(rsi_call *call, call_queue **due)
{
    rsi_match *match = call->match;
    call->nccl.reached = true;
    if (++match->nccl_reached == match->size)
        for (int i = 0; i < match->size; i++)
            make_due(queue_of(rsi_member(match, i)), due);
}

static void advance(call_queue *queue, call_queue **due)
{
    for (rsi_call *head = queue->head; head; head = queue->head) {
        for (rsi_call *call = queue->unreached; call && call->batch == head->batch;
             call = queue->unreached) {
            queue->unreached = call->nccl.next;
            reach(call, due);
        }
        if (!has_passed(head))
            return;
        queue->head = head->nccl.next;
        queue->length--;
        rsi_release_match(head->match);
    }
}

/* A member that holds up a call of this rank's head batch, because its own call is, or will be,
 * queued behind another. */
static const rs_rank *queue_blocker(const rs_rank *rank)
{
    for (const rsi_call *call = queue_of(rank)->head; call && call->nccl.reached;
         call = call->nccl.next)
        for (int i = 0; i < call->match->size; i++)
            if (!call->match->calls[i].nccl.reached &&
                queue_of(rsi_member(call->match, i))->unreached)
                return rsi_member(call->match, i);
    return NULL;
}

void rsi_nccl_enqueue(rsi_call *call)
{
    enum { CHECK_EVERY = 256 };
    rs_rank *rank = rs_group_owner(call->is.group);
    call_queue *queue = queue_of(rank);
    if (queue->stuck)
        return;
    call_queue *due = NULL;
    if (call->is.notes.manner.unordered || call->is.notes.manner.backend == RSI_GLOO) {
        reach(call, &due);
    } else {
        call->match->references++;
        *(queue->head ? &queue->tail->nccl.next : &queue->head) = call;
        queue->tail = call;
        queue->unreached = queue->unreached ? queue->unreached : call;
        queue->length++;
        make_due(queue, &due);
    }
    while (due) {
        call_queue *next = due;
        due = next->next_due;
        next->due = false;
        advance(next, &due);
    }

    /* A queue that will never move again need not remember more, so memory stays bounded. */
    if (queue->unreached && queue->length % CHECK_EVERY == 0)
        queue->stuck = rsi_find_cycle(rank, queue_blocker) != NULL;
}

static bool describe_head(const rs_rank *rank, const void *arg, bool detailed, rsi_line *line)
{
    const call_queue *queue = queue_of(rank);
    const rsi_call *head = queue->head;
    if (!head)
        return false;
    snprintf(line->text, sizeof line->text, "would stay in %s",
             rsi_placed_call_text(&head->is, detailed).text);
    if (queue->unreached)
        rsi_append(line->text, sizeof line->text, ", ahead of %s",
                   rsi_placed_call_text(&queue->unreached->is, detailed).text);
    return true;
}

void rsi_warn_of_order(rs_world *world)
{
    bool stuck = false;
    for (int i = 0; i < world->size && !stuck; i++)
        stuck = world->nccl_queues[i].head &&
                (!world->has_forgotten_work || rsi_find_cycle(&world->ranks[i], queue_blocker));
    if (!stuck || world->status)
        return;

    rsi_report report;
    if (rsi_report_begin(&report)) {
        fputs("async calls were issued in an order that gloo survives and NCCL may not; "
              "use one order on all ranks, or a batch\n  ",
              report.out);
        rsi_fold(report.out, world, "\n  ", describe_head, NULL);
    }
    world->warnings[RSI_OF_ORDER].text = rsi_report_end(&report, world);
}
