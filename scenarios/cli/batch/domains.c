/* What fuzz draws each option from: the reading of rs_fuzz_ranges. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "arithmetic.h"
#include "fuzz.h"
#include "run_options.h"

static bool is_drawn(const rsi_option *option)
{
    bool listable = option->type == RSI_SWITCH || option->type == RSI_CHOICE;
    if (option->given || option->scope == RSI_OF_COMMAND ||
        (option->type == RSI_SWITCH && strcmp(option->name, "fixed") == 0))
        return false;
    /* Of every run, the choices (dtype, order, round) change results and the switches do not. */
    return option->fuzz ||
           (option->scope == RSI_OF_SCENARIO ? listable : option->type == RSI_CHOICE);
}

static rsi_alternative range(int64_t low, int64_t high)
{
    return (rsi_alternative){1, {low}, {high}};
}

static rsi_alternative every_value(const rsi_option *option)
{
    int last = option->type == RSI_SWITCH;
    while (option->type == RSI_CHOICE && *rsi_choice_name(option->choices, last + 1).text)
        last++;
    return range(0, last);
}

static bool read_number(const char **at, int64_t *number)
{
    char *end;
    *number = strtoll(*at, &end, 10);
    bool fine = end != *at && *number >= -RSI_MAX_ELEMENTS && *number <= RSI_MAX_ELEMENTS;
    *at = end;
    return fine;
}

/* Such as "3", "1..4" or "-1x2..3". */
static bool read_ranges(const char *at, int most_entries, rsi_alternative *ranges)
{
    do {
        int i = ranges->ndim;
        if (i == most_entries || !read_number(&at, &ranges->low[i]))
            return false;
        ranges->ndim++;
        ranges->high[i] = ranges->low[i];
        if (strncmp(at, "..", 2) == 0) {
            at += 2;
            if (!read_number(&at, &ranges->high[i]) || ranges->high[i] < ranges->low[i])
                return false;
        }
    } while (*at++ == 'x');
    return at[-1] == '\0';
}

static bool read_alternative(const rsi_option *option, const char *text, rsi_alternative *read,
                             rsi_problem *problem)
{
    if (option->type == RSI_INT || option->type == RSI_SHAPE)
        return read_ranges(text, option->type == RSI_SHAPE ? RSI_MAX_DIMS : 1, read) ||
               rsi_reject(problem, "\"%s\" is not a value or a rising range such as %s", text,
                          option->type == RSI_SHAPE ? "1..2x3" : "1..8");
    if (option->type == RSI_TEXT || option->type == RSI_FILE)
        return rsi_reject(problem, "a file cannot be drawn");
    rsi_option value = *option;
    if (!rsi_option_set(&value, text, problem))
        return false;
    *read = option->type == RSI_REAL ? (rsi_alternative){.real = value.real}
                                     : range(value.integer, value.integer);
    return true;
}

static void read_domain(const rsi_option *option, rsi_domain *domain, rsi_problem *problem)
{
    if (!option->fuzz)
        domain->alternatives[domain->count++] = every_value(option);
    for (const char *at = option->fuzz; at && !problem->status;) {
        int length = (int)strcspn(at, "| ");
        if (domain->count == RSI_MAX_ALTERNATIVES)
            rsi_reject(problem, "there are more than %d alternatives", RSI_MAX_ALTERNATIVES);
        else
            read_alternative(option, rsi_format("%.*s", length, at).text,
                             &domain->alternatives[domain->count++], problem);
        at = at[length] == '|' ? at + length + 1 : NULL;
    }
}

/* Cuts the ranges to these bounds, and drops the alternatives of which nothing is left. */
static void clip(rsi_domain *domain, double least, double most)
{
    int kept = 0;
    for (int i = 0; i < domain->count; i++) {
        rsi_alternative cut = domain->alternatives[i];
        bool left = true;
        for (int d = 0; d < cut.ndim && left; d++) {
            double low = fmax((double)cut.low[d], ceil(least)),
                   high = fmin((double)cut.high[d], floor(most));
            left = low <= high;
            if (left)
                cut.low[d] = (int64_t)low, cut.high[d] = (int64_t)high;
        }
        if (left)
            domain->alternatives[kept++] = cut;
    }
    domain->count = kept;
}

static bool has_usual_range(const rsi_option *option)
{
    rsi_options usual = {0};
    rsi_add_run_options(&usual, &(rsi_problem){0});
    return option->fuzz == rsi_option_find(&usual, option->name)->fuzz;
}

static void limit_ranks(const rsi_option *ranks, const rsi_option *max_ranks, rsi_domain *domain,
                        rsi_problem *problem)
{
    /* The usual range is a narrow and a wide one; the wide one stretches as far as is asked. */
    if (has_usual_range(ranks))
        domain->alternatives[domain->count - 1].high[0] =
            rsi_max(max_ranks->integer, (int64_t)ceil(ranks->least));
    clip(domain, ranks->least, ranks->most);

    int64_t fewest = INT64_MAX;
    for (int i = 0; i < domain->count; i++)
        fewest = rsi_min(fewest, domain->alternatives[i].low[0]);
    if (fewest <= max_ranks->integer)
        clip(domain, 1, (double)max_ranks->integer);
    else if (domain->count > 0 && max_ranks->given)
        rsi_reject(problem, "it starts at %" PRId64 ", above --max-ranks %" PRId64, fewest,
                   max_ranks->integer);
}

rsi_domains *rsi_read_domains(const rs_scenario *s, const rsi_option *max_ranks,
                              rsi_problem *problem)
{
    rsi_domains *domains = calloc(1, sizeof *domains);
    if (!domains)
        rsi_out_of_memory(problem);
    for (int i = 0; domains && i < s->options.count; i++) {
        const rsi_option *option = &s->options.at[i];
        if (!is_drawn(option))
            continue;
        rsi_domain *domain = &domains->at[domains->count++];
        rsi_problem mistake = {0};
        domain->option = i;
        read_domain(option, domain, &mistake);
        if (!mistake.status && strcmp(option->name, "ranks") == 0)
            limit_ranks(option, max_ranks, domain, &mistake);
        else if (option->type == RSI_INT || option->type == RSI_SHAPE)
            clip(domain, option->least, option->most);
        if (domain->count == 0)
            rsi_reject(&mistake, "none of it is within the option's limits");
        if (mistake.status)
            rsi_reject(problem, "scenario %s: the fuzz range of --%s: %s", s->name, option->name,
                       mistake.text);
    }
    if (!problem->status)
        return domains;
    free(domains);
    return NULL;
}

bool rsi_domain_holds(const rsi_domain *domain, const rsi_option *option)
{
    int count;
    const int64_t *entries = rsi_entries_of(option, &count);
    for (int i = 0; i < domain->count; i++) {
        const rsi_alternative *ranges = &domain->alternatives[i];
        bool holds = ranges->ndim == count;
        for (int d = 0; holds && d < count; d++)
            holds = entries[d] >= ranges->low[d] && entries[d] <= ranges->high[d];
        if (holds)
            return true;
    }
    return false;
}
