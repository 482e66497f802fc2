#include "call_sites.h"

#include <stdlib.h>
#include <string.h>

#include "communicator.h"
#include "describe.h"
#include "world_state.h"

/* A root often has a branch of its own, and the two ends of a message always do. So has the rank
 * that builds something while the others wait in a barrier. */
static const char *site_to_compare(const rsi_call *call)
{
    const rsi_kind_traits *kind = &rsi_kinds[call->is.kind];
    bool exempt = kind->message || call->is.kind == RSI_BARRIER ||
                  (kind->rooted && call->is.group->index == call->is.root);
    return exempt || !*call->is.notes.site ? NULL : call->is.notes.site;
}

static bool sites_agree(const rsi_match *match)
{
    const char *first = NULL;
    for (int i = 0; i < match->size; i++) {
        const char *site = site_to_compare(&match->calls[i]);
        first = first ? first : site;
        if (site && strcmp(site, first) != 0)
            return false;
    }
    return true;
}

/* Of several such matches, it keeps one that does not depend on the schedule. */
static void warn(rs_world *world, rsi_warning *warning, const rsi_match *match, const char *what)
{
    const rsi_call *first = &match->calls[0];
    int64_t key = first->issued * RS_MAX_RANKS + first->is.group->rank->index;
    if (warning->text && key >= warning->key)
        return;

    rsi_report report;
    if (rsi_report_begin(&report)) {
        fprintf(report.out, "the members of group %s %s", match->comm->name, what);
        rsi_list_calls(report.out, match);
    }
    free(warning->text);
    warning->text = rsi_report_end(&report, world);
    warning->key = key;
}

void rsi_check_sites(rs_world *world, const rsi_match *match)
{
    const rsi_call *first = &match->calls[0], *last = &match->calls[match->size - 1];
    if (!sites_agree(match))
        warn(world, &world->warnings[RSI_OF_SITES], match,
             "reach one collective from different places");
    if (first->is.notes.manner.ignored_tag != last->is.notes.manner.ignored_tag)
        warn(world, &world->warnings[RSI_OF_TAGS], match,
             "pair messages of different tags, since NCCL ignores tags and goes by order");
}
