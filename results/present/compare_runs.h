/* How two stored runs differ. Variants are paired by name, and the two under test with each other
 * whatever their names. A pair is compared on the names and steps that both have stored.
 *
 * Tensors are compared by the hash of the global tensor, which no layout changes, and scalars by
 * value, so 0 equals -0. Verdicts do not count: two runs that fail alike are equal. */
#ifndef RSI_COMPARE_RUNS_H
#define RSI_COMPARE_RUNS_H

#include "table.h"

/* How far apart two runs may be and pass, although their bits differ. */
typedef struct {
    bool of_losses, of_tensors; /* which were given */
    bool relative;              /* the loss gap is, to the larger of the two */
    double loss_gap, tensor_distance;
} rsi_tolerance;

/* The object that docs/results.md describes; NULL after a problem. */
json_t *rsi_compare_runs(rsi_db *db, int64_t a, int64_t b, rsi_tolerance tolerance);

/* Of two runs or of two batches. */
bool rsi_comparison_passed(const json_t *comparison);

/* A finding that fails this run and not the other, and that stored values cannot show; or NULL. */
const char *rsi_unstored_fault(const json_t *facts, const json_t *other);

/* The options, and facts about the build and machine, in which two results of rsi_run_json differ:
 * an array of {name, a, b}. */
json_t *rsi_changed_settings(rsi_db *db, json_t *a, json_t *b);

/* ---- compare_batch.c ---- */

/* The same for all runs of two tags. */
json_t *rsi_compare_batches(rsi_db *db, const char *a_tag, const char *b_tag,
                            rsi_tolerance tolerance);

int64_t rsi_runs_with_tag(rsi_db *db, const char *tag);

/* ---- compare_text.c ---- */

void rsi_print_comparison(rsi_db *db, rsi_screen screen, json_t *comparison);
void rsi_print_batch_comparison(rsi_screen screen, const json_t *batch);

/* One sentence on where the runs part. */
void rsi_print_parting(FILE *out, const json_t *comparison);

void rsi_print_settings(rsi_db *db, rsi_screen screen, json_t *changed, const char *a_heading,
                        const char *b_heading);

#endif
