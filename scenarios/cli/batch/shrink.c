/* Shrinking a failure: one option at a time takes the simplest value that still fails in the same
 * way, until none can. Every change goes one way, down or to the default, so this ends. */
#include <string.h>

#include "arithmetic.h"
#include "fuzz.h"

enum { MOST_TRIALS = 400, MOST_CHECKS = 50000, MOST_STEPS_UP = 16 };
enum { MOST_CANDIDATES = RSI_MAX_DIMS * (MOST_STEPS_UP + 4) };

typedef struct {
    rs_scenario *scenario;
    const rsi_domains *domains;
    const char *finding;
    rsi_host *host;
    rsi_progress progress;
    int trials, checks;
} shrinking;

/* Simpler values of an option, the simplest first. */
typedef struct {
    int count;
    rsi_option at[MOST_CANDIDATES];
} candidates;

static void offer(candidates *list, const rsi_domain *domain, const rsi_option *value)
{
    if (list->count < MOST_CANDIDATES && rsi_domain_holds(domain, value))
        list->at[list->count++] = *value;
}

/* The lowest few values, then ever smaller steps down. Negative entries are codes, not sizes. */
static void offer_smaller(candidates *list, const rsi_domain *domain, rsi_option value, int entry)
{
    int count;
    int64_t *size = &rsi_entries_of(&value, &count)[entry], now = *size, low = now;
    for (int i = 0; i < domain->count; i++)
        if (domain->alternatives[i].ndim == count)
            low = rsi_min(low, rsi_max(domain->alternatives[i].low[entry], 0));
    int64_t tried = rsi_min(now, low + MOST_STEPS_UP);
    for (*size = low; *size < tried; ++*size)
        offer(list, domain, &value);
    for (int i = 0; i < domain->count; i++) {
        *size = domain->alternatives[i].low[entry];
        if (*size >= tried && *size < now)
            offer(list, domain, &value);
    }
    for (int64_t step = (now - tried + 1) / 2; step > 0; step /= 2) {
        *size = now - step;
        offer(list, domain, &value);
    }
}

static void list_candidates(candidates *list, const rs_scenario *s, const rsi_domain *domain)
{
    const rsi_option *now = &s->options.at[domain->option],
                     *usual = &s->defaults.at[domain->option];
    list->count = 0;
    if ((now->type != RSI_INT && now->type != RSI_SHAPE) || strcmp(now->name, "seed") == 0) {
        /* These have no size, but a default drops out of the command. */
        if (strcmp(rsi_option_text(now).text, rsi_option_text(usual).text) != 0)
            list->at[list->count++] = *usual;
        return;
    }
    int count;
    rsi_entries_of(now, &count);
    for (int dropped = count - 1; count > 1 && dropped >= 0; dropped--) {
        rsi_option shorter = *now;
        shorter.ndim--;
        memmove(&shorter.dims[dropped], &shorter.dims[dropped + 1],
                (size_t)(shorter.ndim - dropped) * sizeof *shorter.dims);
        offer(list, domain, &shorter);
    }
    for (int entry = 0; entry < count; entry++)
        offer_smaller(list, domain, *now, entry);
}

static bool may_go_on(const shrinking *k)
{
    return k->trials < MOST_TRIALS && k->checks < MOST_CHECKS && !rsi_interrupted();
}

static bool is_legal(shrinking *k)
{
    k->checks++;
    return rsi_check_options(k->scenario, rsi_host_monitor(NULL), &(rsi_problem){0});
}

/* A trial that runs out of memory shows nothing, which only leaves the failure larger. */
static bool fails_alike(shrinking *k)
{
    rsi_progress_show(&k->progress, "shrinking, trial", ++k->trials, 0);
    rsi_problem problem = {0};
    rsi_db scratch;
    rsi_db_open_scratch(&scratch, &problem);
    rsi_run_result result = rsi_cli_run(k->host, k->scenario, RSI_VERIFY, false, &scratch);
    rsi_db_close(&scratch);
    if (problem.status)
        return problem.status != RS_ERR_SYSTEM && strcmp(k->finding, "error") == 0;
    return result.verdict == RSI_FAIL && strcmp(result.finding, k->finding) == 0;
}

typedef bool test_fn(shrinking *k);

/* Keeps the option's first candidate that passes the test. */
static bool simplify(shrinking *k, const rsi_domain *domain, test_fn *test)
{
    candidates list;
    list_candidates(&list, k->scenario, domain);
    rsi_option *option = &k->scenario->options.at[domain->option], before = *option;
    for (int i = 0; i < list.count && may_go_on(k); i++) {
        *option = list.at[i];
        if (test(k))
            return true;
    }
    *option = before;
    return false;
}

static bool legal_and_failing(shrinking *k)
{
    return is_legal(k) && fails_alike(k);
}

/* Options that a rule ties together, such as two shapes of one size, can only go down together. */
static bool failing_with_a_second_change(shrinking *k)
{
    if (is_legal(k))
        return false;
    for (int i = 0; i < k->domains->count; i++)
        if (simplify(k, &k->domains->at[i], legal_and_failing))
            return true;
    return false;
}

static bool simplify_each(shrinking *k, test_fn *test)
{
    bool changed = false;
    for (int i = 0; i < k->domains->count; i++)
        while (simplify(k, &k->domains->at[i], test))
            changed = true;
    return changed;
}

bool rsi_shrink(rs_scenario *s, const rsi_domains *domains, const char *finding, rsi_host *host)
{
    shrinking k = {s, domains, finding, host, rsi_progress_begin(host->interactive)};
    bool changed = false;
    while (simplify_each(&k, legal_and_failing) || simplify_each(&k, failing_with_a_second_change))
        changed = true;
    rsi_progress_clear(&k.progress);
    return changed;
}
