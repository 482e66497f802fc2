#include "describe.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "scheduler.h"
#include "world_state.h"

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

/* Flags the members that a match lacks. Neighbours mostly wait in the same one. */
static void flag_absent(const rsi_match *match, const rsi_match **last, bool *absent)
{
    if (match == *last)
        return;
    *last = match;
    for (int i = 0; i < match->size; i++)
        if (!match->calls[i].match)
            absent[rsi_member(match, i)->index] = true;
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
        const rsi_match *last = NULL;
        memset(absent, 0, (size_t)size);
        for (int i = 0; i < size; i++) {
            chosen[i] = rest ? keys[i] != 0 : keys[i] == key;
            if (!chosen[i])
                continue;
            keys[i] = 0;
            count++;
            line.incomplete = NULL;
            if (describe(&world->ranks[i], arg, false, &line) && line.incomplete)
                flag_absent(line.incomplete, &last, absent);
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

void rsi_list_calls(FILE *out, const rsi_match *match)
{
    const rsi_call *by_rank[RS_MAX_RANKS] = {0};
    for (int i = 0; i < match->size; i++)
        if (match->calls[i].match)
            by_rank[rsi_member(match, i)->index] = &match->calls[i];
    fputs("\n  ", out);
    rsi_fold(out, rsi_member(match, 0)->world, "\n  ", describe_call, by_rank);
}
