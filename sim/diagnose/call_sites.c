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

void rsi_check_sites(rs_world *world, const rsi_match *match)
{
    if (sites_agree(match))
        return;
    /* Of several such matches, keep one that does not depend on the schedule. */
    const rsi_call *first = &match->calls[0];
    int64_t key = first->issued * RS_MAX_RANKS + first->is.group->rank->index;
    if (world->site_warning.text && key >= world->site_warning.key)
        return;

    rsi_report report;
    if (rsi_report_begin(&report)) {
        fprintf(report.out, "the members of group %s reach one collective from different places",
                match->comm->name);
        rsi_list_calls(report.out, match);
    }
    free(world->site_warning.text);
    world->site_warning.text = rsi_report_end(&report, world);
    world->site_warning.key = key;
}
