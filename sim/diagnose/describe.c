/* The wording of diagnoses: calls, and ranks folded into ranges. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "internal.h"

rsi_phrase rsi_call_text(const rsi_signature *call, bool with_peer)
{
    const rsi_kind_traits *kind = &rsi_kinds[call->kind];
    rsi_phrase phrase = rsi_format("%s", kind->name);
    char *text = phrase.text;
    size_t size = sizeof phrase.text;
    int other = rs_group_member(call->group, call->root);

    if (!kind->message)
        rsi_append(text, size, " #%" PRId64, call->number);
    else if (with_peer)
        rsi_append(text, size, " %s rank %d", call->kind == RSI_SEND ? "to" : "from", other);
    if (*call->notes.label)
        rsi_append(text, size, " \"%s\"", call->notes.label);
    if (!kind->moves_data)
        return phrase;

    rsi_append(text, size, " (%" PRId64 " %s%s", call->count, rs_dtype_name(call->dtype),
               call->uneven ? " in all" : "");
    if (kind->reduces)
        rsi_append(text, size, ", %s", rsi_op_name(call->op));
    if (kind->rooted)
        rsi_append(text, size, ", root %d", call->root);
    if (call->tag)
        rsi_append(text, size, ", tag %d", call->tag);
    rsi_append(text, size, ")");
    return phrase;
}

rsi_phrase rsi_placed_call_text(const rsi_signature *call, bool with_peer)
{
    return rsi_format("%s of group %s%s%s", rsi_call_text(call, with_peer).text,
                      call->group->comm->name, *call->notes.site ? " at " : "", call->notes.site);
}

bool rsi_report_begin(rsi_report *report)
{
    report->text = NULL;
    report->out = open_memstream(&report->text, &report->length);
    return report->out != NULL;
}

char *rsi_report_end(rsi_report *report, rs_world *world)
{
    if (report->out && fclose(report->out) == 0 && report->text)
        return report->text;
    free(report->text);
    rsi_stop_world(world, RS_ERR_SYSTEM, "out of memory");
    return NULL;
}

/* Gives each rank a hash of its line, or 0 for none. True if they make only a few lines. */
static bool hash_lines(const rs_world *world, rsi_describer *describe, const void *arg,
                       bool detailed, uint32_t *keys)
{
    enum { FEW = 4 };
    uint32_t seen[FEW + 1];
    int distinct = 0;
    for (int i = 0; i < world->size; i++) {
        rsi_line line;
        bool has_line = describe(&world->ranks[i], arg, detailed, &line);
        keys[i] = has_line ? XXH32(line.text, strlen(line.text), 0) | 1 : 0;
        bool is_new = has_line && distinct <= FEW;
        for (int j = 0; j < distinct; j++)
            is_new &= seen[j] != keys[i];
        if (is_new)
            seen[distinct++] = keys[i];
    }
    return distinct <= FEW;
}

/* Flags the members that a meeting lacks. Neighbours mostly wait in the same one. */
static void flag_absent(const rsi_meeting *meeting, const rsi_meeting **last, bool *absent)
{
    if (meeting == *last)
        return;
    *last = meeting;
    for (int i = 0; i < meeting->size; i++)
        if (!meeting->calls[i].meeting)
            absent[rsi_party(meeting, i)->index] = true;
}

void rsi_fold(FILE *out, const rs_world *world, const char *separator, rsi_describer *describe,
              const void *arg)
{
    enum { MOST_LINES = 8 };
    uint32_t keys[RS_MAX_RANKS];
    bool chosen[RS_MAX_RANKS], absent[RS_MAX_RANKS];
    int size = world->size, lines = 0;
    bool detailed = hash_lines(world, describe, arg, true, keys);
    if (!detailed)
        hash_lines(world, describe, arg, false, keys);

    for (int first = 0; first < size; first++) {
        uint32_t key = keys[first];
        if (!key)
            continue;
        bool rest = lines == MOST_LINES;
        int count = 0;
        rsi_line line;
        const rsi_meeting *last = NULL;
        memset(absent, 0, (size_t)size);
        for (int i = 0; i < size; i++) {
            chosen[i] = rest ? keys[i] != 0 : keys[i] == key;
            if (!chosen[i])
                continue;
            keys[i] = 0;
            count++;
            line.lacking = NULL;
            if (describe(&world->ranks[i], arg, false, &line) && line.lacking)
                flag_absent(line.lacking, &last, absent);
        }
        describe(&world->ranks[first], arg, detailed || count == 1, &line);
        fprintf(out, "%s%s: %s", lines++ ? separator : "", rsi_ranks_text(chosen, size).text,
                rest ? "(other lines, not shown)" : line.text);
        if (last && !rest)
            fprintf(out, ", waiting for %s", rsi_ranks_text(absent, size).text);
    }
}

static bool describe_call(const rs_rank *rank, const void *arg, bool detailed, rsi_line *line)
{
    const rsi_call *call = ((const rsi_call *const *)arg)[rank->index];
    if (call)
        snprintf(line->text, sizeof line->text, "%s%s%s", rsi_call_text(&call->is, detailed).text,
                 *call->is.notes.site ? " at " : "", call->is.notes.site);
    return call != NULL;
}

void rsi_list_calls(FILE *out, const rsi_meeting *meeting)
{
    const rsi_call *by_rank[RS_MAX_RANKS] = {0};
    for (int i = 0; i < meeting->size; i++)
        if (meeting->calls[i].meeting)
            by_rank[rsi_party(meeting, i)->index] = &meeting->calls[i];
    fputs("\n  ", out);
    rsi_fold(out, rsi_party(meeting, 0)->world, "\n  ", describe_call, by_rank);
}

/* Floyd's tortoise and hare. */
const rs_rank *rsi_find_cycle(const rs_rank *from, rsi_blocker *blocker)
{
    const rs_rank *slow = from, *fast = from;
    do {
        fast = blocker(fast);
        fast = fast ? blocker(fast) : NULL;
        if (!fast)
            return NULL;
        slow = blocker(slow);
    } while (slow != fast);
    return slow;
}
