/* Would this program also finish on NCCL? The bus, like gloo, lets async calls overtake each other.
 * NCCL is modelled beside it as one in-order stream a rank, in which a call, or a batch, passes
 * only when it is at the head on every member. Calls left in a cycle at the end are a warning. */
#include "internal.h"

static bool has_passed(const rsi_call *call)
{
    return call->meeting->reached == call->meeting->size;
}

static void make_due(rs_rank *rank, rs_rank **due)
{
    if (!rank->stream.due) {
        rank->stream.due = true;
        rank->stream.next_due = *due;
        *due = rank;
    }
}

static void advance(rs_rank *rank, rs_rank **due)
{
    for (rsi_call *head = rank->stream.head; head; head = rank->stream.head) {
        for (rsi_call *call = rank->stream.unreached; call && call->batch == head->batch;
             call = rank->stream.unreached) {
            rank->stream.unreached = call->next_in_stream;
            rsi_meeting *meeting = call->meeting;
            call->reached = true;
            if (++meeting->reached == meeting->size)
                for (int i = 0; i < meeting->size; i++)
                    make_due(rsi_party(meeting, i), due);
        }
        if (!has_passed(head))
            return;
        rank->stream.head = head->next_in_stream;
        rank->stream.length--;
        rsi_release_meeting(head->meeting);
    }
}

/* A member whose own call is, or will be, queued behind another, for a call in this rank's head
 * batch. */
static const rs_rank *stream_blocker(const rs_rank *rank)
{
    for (const rsi_call *call = rank->stream.head; call && call->reached;
         call = call->next_in_stream)
        for (int i = 0; i < call->meeting->size; i++)
            if (!call->meeting->calls[i].reached && rsi_party(call->meeting, i)->stream.unreached)
                return rsi_party(call->meeting, i);
    return NULL;
}

void rsi_stream_append(rsi_call *call)
{
    enum { CHECK_EVERY = 256 };
    rs_rank *rank = call->is.group->rank;
    if (rank->stream.stuck)
        return;
    call->meeting->references++;
    *(rank->stream.head ? &rank->stream.tail->next_in_stream : &rank->stream.head) = call;
    rank->stream.tail = call;
    rank->stream.unreached = rank->stream.unreached ? rank->stream.unreached : call;
    rank->stream.length++;

    rs_rank *due = NULL;
    make_due(rank, &due);
    while (due) {
        rs_rank *next = due;
        due = next->stream.next_due;
        next->stream.due = false;
        advance(next, &due);
    }

    /* A stream that will never move again need not remember more, so memory stays bounded. */
    if (rank->stream.unreached && rank->stream.length % CHECK_EVERY == 0)
        rank->stream.stuck = rsi_find_cycle(rank, stream_blocker) != NULL;
}

static bool describe_head(const rs_rank *rank, const void *arg, bool detailed, rsi_line *line)
{
    const rsi_call *head = rank->stream.head;
    if (!head)
        return false;
    snprintf(line->text, sizeof line->text, "would stay in %s",
             rsi_placed_call_text(&head->is, detailed).text);
    if (rank->stream.unreached)
        rsi_append(line->text, sizeof line->text, ", ahead of %s",
                   rsi_placed_call_text(&rank->stream.unreached->is, detailed).text);
    return true;
}

void rsi_warn_of_order(rs_world *world)
{
    bool stuck = false;
    for (int i = 0; i < world->size; i++)
        stuck |= world->ranks[i].stream.head != NULL;
    if (!stuck || world->status)
        return;

    rsi_report report;
    if (rsi_report_begin(&report)) {
        fputs("async calls were issued in an order that gloo survives and NCCL may not; "
              "use one order on all ranks, or a batch\n  ",
              report.out);
        rsi_fold(report.out, world, "\n  ", describe_head, NULL);
    }
    world->order_warning = rsi_report_end(&report, world);
}
