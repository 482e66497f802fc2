/* Random legal configurations of a scenario, and shrinking one that fails. */
#ifndef RSI_FUZZ_H
#define RSI_FUZZ_H

#include "batch.h"

enum { RSI_MAX_ALTERNATIVES = 32 };

/* A range for each entry of a shape; for an integer, switch or choice, one. A real has none. */
typedef struct {
    int ndim;
    int64_t low[RSI_MAX_DIMS], high[RSI_MAX_DIMS];
    double real;
} rsi_alternative;

/* What one option is drawn from. */
typedef struct {
    int option; /* its index */
    int count;
    rsi_alternative alternatives[RSI_MAX_ALTERNATIVES];
} rsi_domain;

typedef struct {
    int count;
    rsi_domain at[RSI_MAX_OPTIONS];
} rsi_domains;

/* ---- domains.c ---- */

/* Of the drawn options; `max_ranks` is the command's. For free(); NULL after a problem. */
rsi_domains *rsi_read_domains(const rs_scenario *s, const rsi_option *max_ranks,
                              rsi_problem *problem);

/* Of an integer or a shape. */
bool rsi_domain_holds(const rsi_domain *domain, const rsi_option *option);

/* An option's whole numbers: a shape's entries, or else its one. */
static inline int64_t *rsi_entries_of(const rsi_option *option, int *count)
{
    *count = option->type == RSI_SHAPE ? option->ndim : 1;
    return (int64_t *)(option->type == RSI_SHAPE ? option->dims : &option->integer);
}

/* ---- draw.c ---- */

/* Gives `s` legal values that depend on `seed` and `number` alone. */
bool rsi_draw_case(rs_scenario *s, const rsi_domains *domains, int64_t seed, int64_t number,
                   rsi_problem *problem);

/* ---- shrink.c ---- */

/* Makes `s` as small as it can be while verify still ends in `finding`, and stores nothing. True if
 * it changed. */
bool rsi_shrink(rs_scenario *s, const rsi_domains *domains, const char *finding, rsi_host *host);

#endif
