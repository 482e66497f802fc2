#include "checks.h"

#include <math.h>

void rsi_check_cover(rsi_check *check, rsi_coverage coverage)
{
    check->coverage = coverage > check->coverage ? coverage : check->coverage;
}

static void keep_worse(rsi_check *kept, const rsi_check *other)
{
    if (other->bounded && (!kept->bounded || other->share > kept->share)) {
        kept->bounded = true;
        kept->share = other->share;
        kept->error = other->error;
    }
    kept->failed |= other->failed;
}

void rsi_check_bound(rsi_check *check, bool says_something, double share, double error)
{
    bool failed = share > 1;
    rsi_check_cover(check, says_something || failed ? RSI_COMPARED : RSI_BELOW_BOUND);
    keep_worse(check,
               &(rsi_check){.bounded = true, .failed = failed, .share = share, .error = error});
}

bool rsi_checks_add(rsi_checks *checks, const char *name, rsi_record_kind kind, rsi_check check)
{
    if (check.coverage == RSI_UNCOUNTED && !check.failed)
        return true;
    checks->names.bytes = sizeof(rsi_name_checks);
    rsi_name_checks *of = rsi_history_of(&checks->names, name);
    if (!of)
        return false;
    of->kind = kind > of->kind ? kind : of->kind;
    rsi_check_cover(&of->pending, check.failed ? RSI_COMPARED : check.coverage);
    keep_worse(&of->pending, &check);
    return true;
}

void rsi_checks_end_step(rsi_checks *checks, int64_t step)
{
    for (rsi_name_checks *of = NULL; (of = rsi_history_next(&checks->names, of));) {
        const rsi_check *now = &of->pending, *worst = &of->worst;
        if (now->coverage == RSI_UNCOUNTED)
            continue;
        rsi_step_count *count = &of->by_coverage[now->coverage];
        count->first_step = count->times++ ? count->first_step : step;
        count->last_step = step;
        bool closer = now->bounded && (!worst->bounded || now->share > worst->share);
        if (now->coverage == RSI_COMPARED && !worst->failed && (now->failed || closer)) {
            of->worst = *now;
            of->worst_step = step;
        }
        of->pending = (rsi_check){0};
    }
}

void rsi_checks_fail(rsi_checks *checks, const char *name, int64_t step, double share)
{
    rsi_name_checks *of = rsi_history_find(&checks->names, name);
    if (!of || of->worst.failed)
        return;
    of->worst = (rsi_check){.bounded = true, .failed = true, .share = share, .error = NAN};
    of->worst_step = step;
}

void rsi_checks_clear(rsi_checks *checks)
{
    rsi_histories_clear(&checks->names);
}

rsi_tally rsi_checks_tally(const rsi_checks *checks, rsi_record_kind kind)
{
    rsi_tally tally = {0};
    for (const rsi_name_checks *of = NULL; (of = rsi_history_next(&checks->names, of));)
        for (int coverage = 0; of->kind == kind && coverage < RSI_COVERAGES; coverage++)
            *(coverage == RSI_COMPARED ? &tally.compared : &tally.skipped) +=
                of->by_coverage[coverage].times;
    return tally;
}

const char *rsi_coverage_name(rsi_coverage coverage)
{
    static const char *const names[RSI_COVERAGES] = {
        [RSI_NO_REFERENCE] = "no-reference",     [RSI_NO_RULE] = "no-rule",
        [RSI_ONE_SIDED] = "one-sided",           [RSI_UNPLACED] = "unplaced",
        [RSI_OTHER_GRADIENT] = "other-gradient", [RSI_OTHER_DTYPE] = "other-dtype",
        [RSI_UNDECIDED] = "undecided",           [RSI_NOT_HELD] = "not-held",
        [RSI_BELOW_BOUND] = "below-bound"};
    return names[coverage];
}

const char *rsi_kind_name(rsi_record_kind kind)
{
    static const char *const names[RSI_RECORD_KINDS] = {[RSI_OTHER] = "other",
                                                        [RSI_OUTPUT] = "other",
                                                        [RSI_PARAMETER] = "weight",
                                                        [RSI_GRADIENT] = "gradient",
                                                        [RSI_UPDATE] = "update"};
    return names[kind];
}
