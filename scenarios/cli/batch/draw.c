/* Drawing a legal configuration.
 *
 * Drawing everything again until a draw is legal would be slow, and would mostly find 1 rank and
 * 1 head, which divide any size. So a refusal changes only an option that it names, and first the
 * one with the most values: the size moves to fit its divisor, not the divisor to fit the size. */
#include <ctype.h>
#include <math.h>
#include <string.h>
#include <xxhash.h>

#include "arithmetic.h"
#include "fuzz.h"

enum { MOST_ATTEMPTS = 20000, ATTEMPTS_PER_START = 500, MOST_PATIENCE = 40 };

typedef struct {
    rs_scenario *scenario;
    const rsi_domains *domains;
    int64_t seed, number, rolls;
    int redraws[RSI_MAX_OPTIONS]; /* by domain */
} drawing;

static int64_t roll(drawing *d, int64_t low, int64_t high)
{
    int64_t counter[] = {d->number, d->rolls++};
    uint64_t bits = XXH3_64bits_withSeed(counter, sizeof counter, (uint64_t)d->seed);
    return low + (int64_t)(bits % (uint64_t)(high - low + 1));
}

/* Bugs live at the ends of a range, so a quarter of the draws go straight there. */
static int64_t roll_size(drawing *d, int64_t low, int64_t high)
{
    int64_t way = roll(d, 1, 8);
    return way == 1 ? low : way == 2 ? high : roll(d, low, high);
}

/* One rank talks to nobody, and an even count divides too much: each gets a second throw. */
static int64_t roll_ranks(drawing *d, int64_t low, int64_t high)
{
    int64_t ranks = roll(d, low, high);
    return ranks == 1 || (ranks % 2 == 0 && roll(d, 0, 1)) ? roll(d, low, high) : ranks;
}

static int64_t roll_entry(drawing *d, const rsi_option *option, int64_t low, int64_t high)
{
    if (strcmp(option->name, "ranks") == 0)
        return roll_ranks(d, low, high);
    if (strcmp(option->name, "steps") == 0) /* what a step leaves behind shows only in the next */
        return rsi_max(roll(d, low, high), roll(d, low, rsi_min(low + 1, high)));
    bool is_size =
        option->type == RSI_SHAPE || (option->type == RSI_INT && strcmp(option->name, "seed") != 0);
    return is_size ? roll_size(d, low, high) : roll(d, low, high);
}

static void draw_option(drawing *d, const rsi_domain *domain)
{
    rsi_option *option = &d->scenario->options.at[domain->option];
    const rsi_alternative *from = &domain->alternatives[roll(d, 0, domain->count - 1)];
    option->unset = false;
    option->real = from->real;
    option->ndim = from->ndim;
    int count;
    int64_t *entries = rsi_entries_of(option, &count);
    for (int i = 0; i < from->ndim; i++)
        entries[i] = roll_entry(d, option, from->low[i], from->high[i]);
}

static void draw_all(drawing *d)
{
    memset(d->redraws, 0, sizeof d->redraws);
    for (int i = 0; i < d->domains->count; i++)
        draw_option(d, &d->domains->at[i]);
}

/* Those that alternatives share count twice. */
static double count_values(const rsi_domain *domain)
{
    double total = 0;
    for (int i = 0; i < domain->count; i++) {
        const rsi_alternative *ranges = &domain->alternatives[i];
        double values = 1;
        for (int d = 0; d < ranges->ndim; d++)
            values *= (double)(ranges->high[d] - ranges->low[d] + 1);
        total += values;
    }
    return total;
}

/* As --name or --no-name. */
static bool mentions(const char *message, const char *name)
{
    size_t length = strlen(name);
    for (const char *at = message; (at = strstr(at, "--"));) {
        at += strncmp(at, "--no-", 5) == 0 ? 5 : 2;
        if (strncmp(at, name, length) == 0 && !isalnum((unsigned char)at[length]) &&
            at[length] != '-')
            return true;
    }
    return false;
}

static void redraw_for(drawing *d, const char *refusal)
{
    int named[RSI_MAX_OPTIONS], count = 0, widest = -1;
    double most_values = 0;
    for (int i = 0; i < d->domains->count; i++) {
        const rsi_domain *domain = &d->domains->at[i];
        if (!mentions(refusal, d->scenario->options.at[domain->option].name))
            continue;
        named[count++] = i;
        double values = count_values(domain);
        if (values > most_values && d->redraws[i] < fmin(3 * values, MOST_PATIENCE))
            widest = i, most_values = values;
    }
    if (count == 0) {
        draw_all(d);
    } else if (widest >= 0) {
        d->redraws[widest]++;
        draw_option(d, &d->domains->at[widest]);
    } else {
        for (int i = 0; i < count; i++) {
            d->redraws[named[i]] = 0;
            draw_option(d, &d->domains->at[named[i]]);
        }
    }
}

bool rsi_draw_case(rs_scenario *s, const rsi_domains *domains, int64_t seed, int64_t number,
                   rsi_problem *problem)
{
    drawing d = {s, domains, seed, number};
    rsi_problem refusal = {0};
    for (int attempt = 0; attempt < MOST_ATTEMPTS; attempt++) {
        if (attempt % ATTEMPTS_PER_START == 0) /* a refusal may not name all its causes */
            draw_all(&d);
        else
            redraw_for(&d, refusal.text);
        refusal = (rsi_problem){0};
        if (rsi_check_options(s, rsi_host_monitor(NULL), &refusal))
            return true;
        if (refusal.status != RS_ERR_INVALID)
            return rsi_complain(problem, refusal.status, "%s", refusal.text);
        if (rsi_interrupted())
            return false;
    }
    return rsi_reject(problem, "no legal options for %s in %d draws; the last refusal was: %s",
                      s->name, MOST_ATTEMPTS, refusal.text);
}
