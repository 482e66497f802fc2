#include "compare_runs.h"

#include <math.h>
#include <string.h>

#include "arithmetic.h"
#include "compare_tensors.h"
#include "summary.h"

static const char PAIRS[] = "SELECT a.variant AS a, b.variant AS b FROM variants a, variants b "
                            "WHERE a.run = ? AND b.run = ?"
                            " AND (a.variant = b.variant OR a.under_test AND b.under_test)"
                            " ORDER BY a.position, b.position";

/* The names of a pair in the order of their recording; then those that only the second has. */
static const char NAMES[] =
    "WITH a AS MATERIALIZED (SELECT * FROM stored_series"
    "  WHERE run = ? AND variant = ? AND against IS NULL),"
    " b AS MATERIALIZED (SELECT * FROM stored_series"
    "  WHERE run = ? AND variant = ? AND against IS NULL)"
    " SELECT name, a.id, b.id, a.hash = b.hash, a.shape = b.shape, a.shape = '[]'"
    " FROM a LEFT JOIN b USING (name)"
    " UNION ALL SELECT name, NULL, id, 0, 0, shape = '[]' FROM b"
    " WHERE name NOT IN (SELECT name FROM a) ORDER BY 2 NULLS LAST";

#define SHARED_STEPS(table)                                                                        \
    " FROM " table " a CROSS JOIN " table " b ON b.run = ?3 AND b.series = ?4 AND b.step = a.step" \
    " WHERE a.run = ?1 AND a.series = ?2"

/* Both give the step plus one, so that 0 is none. With ?6, any shared step will do. */
static const char SCALAR_DIFFERENCE[] = "SELECT a.step + 1" SHARED_STEPS(
    "stored_scalar") " AND a.step < ?5 AND (?6 OR a.value IS NOT b.value) ORDER BY a.step LIMIT 1";
static const char TENSOR_DIFFERENCE[] = "SELECT a.step + 1" SHARED_STEPS(
    "stored_tensor") " AND a.step < ?5 AND (?6 OR a.hash != b.hash) ORDER BY a.step LIMIT 1";

static const char FIRST_STEP[] =
    "SELECT coalesce((SELECT min(step) FROM stored_scalar WHERE run = ?1 AND series = ?2),"
    " (SELECT min(step) FROM stored_tensor WHERE run = ?1 AND series = ?2))";

/* NaN is NULL here. It is infinitely far from anything but itself. */
static const char LOSS_GAPS[] =
    "SELECT max(gap), step, avg(gap) FROM (SELECT a.step, iif(a.value IS b.value, 0.0,"
    " ifnull(abs(a.value - b.value) / iif(?5, max(abs(a.value), abs(b.value)), 1), 9e999))"
    " AS gap" SHARED_STEPS("stored_scalar") " LIMIT -1)";

/* Of the variant under test, and of its largest or busiest rank. */
static const char COSTS[] =
    "WITH by_rank AS (SELECT sum(wire_bytes) AS sent, sum(calls) AS calls FROM traffic"
    "  WHERE run = ?1 AND variant = (SELECT variant FROM variants WHERE run = ?1 AND under_test)"
    "  GROUP BY rank)"
    " SELECT variant, (SELECT max(ifnull(rel_l2, 'NaN')) FROM worst_errors"
    "  WHERE run = ?1 AND variant = v.variant) AS worst_rel_l2,"
    " (SELECT max(total) FROM memory WHERE run = ?1 AND variant = v.variant) AS memory_bytes,"
    " (SELECT max(sent) FROM by_rank) AS sent_bytes, (SELECT max(calls) FROM by_rank) AS calls"
    " FROM variants v WHERE run = ?1 AND under_test";

static const int64_t NEVER = INT64_MAX;

typedef struct {
    rsi_db *db;
    int64_t a, b;
    rsi_tolerance tolerance;

    /* Over all pairs */
    int64_t shared_names, first_step;
    json_t *first_pair;
    double largest_gap; /* NaN until a loss has been compared */
    bool loss_missing;  /* from one side of a pair */
    rsi_tensor_gate gate;
} comparer;

/* The first shared step before `limit` at which the two differ, or with `any` the first at all. */
static int64_t first_shared_step(const comparer *c, rsi_matched_name m, int64_t limit, bool any)
{
    int64_t found =
        rsi_db_integer(c->db, m.scalar ? SCALAR_DIFFERENCE : TENSOR_DIFFERENCE, "iiiiii", c->a,
                       m.series[0], c->b, m.series[1], limit, (int64_t)any);
    return found ? found - 1 : NEVER;
}

static int64_t first_difference(const comparer *c, rsi_matched_name m, int64_t limit)
{
    if (!m.same_shape)
        return rsi_db_integer(c->db, FIRST_STEP, "ii", c->a, m.series[0]);
    return m.same_hash ? NEVER : first_shared_step(c, m, limit, false);
}

static void measure_loss_gaps(comparer *c, rsi_matched_name m, json_t *pair)
{
    double largest = 0, mean = 0;
    sqlite3_stmt *row = m.same_hash
                            ? NULL
                            : rsi_db_query(c->db, LOSS_GAPS, "iiiii", c->a, m.series[0], c->b,
                                           m.series[1], (int64_t)c->tolerance.relative);
    while (rsi_db_next(c->db, row)) {
        largest = sqlite3_column_double(row, 0);
        mean = sqlite3_column_double(row, 2);
        if (largest > 0)
            rsi_json_put(c->db, pair, "at_step", json_integer(sqlite3_column_int64(row, 1)));
    }
    rsi_json_put(c->db, pair, "max_loss_gap", rsi_json_number(largest));
    rsi_json_put(c->db, pair, "mean_loss_gap", rsi_json_number(mean));
    c->largest_gap = fmax(c->largest_gap, largest);
}

static void compare_pair(comparer *c, json_t *pair)
{
    static const char *const members[] = {"shared_names", "other_names", "parts_at_step", "tensor",
                                          "max_loss_gap", "at_step",     "mean_loss_gap"};
    for (int i = 0; i < RSI_COUNT(members); i++)
        rsi_json_put(c->db, pair, members[i], json_null());

    int64_t shared = 0, others = 0, first_step = NEVER;
    sqlite3_stmt *row = rsi_db_query(c->db, NAMES, "isis", c->a, rsi_text_in(pair, "a"), c->b,
                                     rsi_text_in(pair, "b"));
    while (rsi_db_next(c->db, row)) {
        rsi_matched_name m = {
            .name = rsi_text_at(row, 0),
            .variant = rsi_text_in(pair, "a"),
            .series = {sqlite3_column_int64(row, 1), sqlite3_column_int64(row, 2)},
            .same_hash = sqlite3_column_int(row, 3),
            .same_shape = sqlite3_column_int(row, 4),
            .scalar = sqlite3_column_int(row, 5)};
        if (c->tolerance.of_tensors)
            rsi_gate_name(&c->gate, &m);
        bool comparable =
            m.series[0] && m.series[1] &&
            (m.same_hash || !m.same_shape || first_shared_step(c, m, NEVER, true) != NEVER);
        *(comparable ? &shared : &others) += 1;
        int64_t step = comparable ? first_difference(c, m, first_step) : NEVER;
        if (step < first_step) {
            first_step = step;
            rsi_json_put(c->db, pair, "parts_at_step", json_integer(step));
            rsi_json_put(c->db, pair, "tensor", rsi_json_text(m.name));
        }
        if (strcmp(m.name, "loss") != 0)
            continue;
        if (comparable && m.scalar && m.same_shape)
            measure_loss_gaps(c, m, pair);
        else
            c->loss_missing = true;
    }
    rsi_json_put(c->db, pair, "shared_names", json_integer(shared));
    rsi_json_put(c->db, pair, "other_names", json_integer(others));
    c->shared_names += shared;
    if (first_step < c->first_step) {
        c->first_step = first_step;
        c->first_pair = pair;
    }
}

static void note_change(rsi_db *db, json_t *changed, const char *name, json_t *a, json_t *b)
{
    a = a ? a : json_null();
    b = b ? b : json_null();
    if (!json_equal(a, b))
        rsi_json_add(db, changed, json_pack("{ss sO sO}", "name", name, "a", a, "b", b));
}

json_t *rsi_changed_settings(rsi_db *db, json_t *a, json_t *b)
{
    static const char *const facts[] = {"scenario", "mode", "version", "build",
                                        "blas",     "cpu",  "inputs"};
    json_t *changed = json_array(), *value;
    json_t *a_options = json_object_get(a, "options"), *b_options = json_object_get(b, "options");
    const char *name;
    json_object_foreach (a_options, name, value)
        note_change(db, changed, name, value, json_object_get(b_options, name));
    json_object_foreach (b_options, name, value)
        if (!json_object_get(a_options, name))
            note_change(db, changed, name, NULL, value);
    for (int i = 0; i < RSI_COUNT(facts); i++)
        note_change(db, changed, facts[i], json_object_get(a, facts[i]),
                    json_object_get(b, facts[i]));
    return changed;
}

static json_t *describe_run(rsi_db *db, int64_t run)
{
    json_t *facts = rsi_run_json(db, run);
    json_t *costs = rsi_json_row(db, rsi_db_query(db, COSTS, "i", run));
    if (costs && json_object_update_new(facts, costs) != 0)
        rsi_out_of_memory(db->problem);
    return facts;
}

/* Of copies that differ only the first is stored, and of a gap only zeros. */
const char *rsi_unstored_fault(const json_t *facts, const json_t *other)
{
    const char *finding = rsi_text_in(facts, "finding");
    bool unstored = strcmp(finding, "drift") == 0 || strcmp(finding, "gap") == 0;
    bool failed = strcmp(rsi_text_in(facts, "verdict"), "fail") == 0;
    return unstored && failed && strcmp(finding, rsi_text_in(other, "finding")) != 0 ? finding
                                                                                     : NULL;
}

static const char *result_of(const comparer *c, const json_t *a, const json_t *b)
{
    if (c->shared_names == 0)
        return "incomparable";
    /* Or a run that hung after its first step would pass. */
    if (rsi_integer_in(a, "steps") != rsi_integer_in(b, "steps"))
        return "different";
    if (c->gate.failed || rsi_unstored_fault(a, b) || rsi_unstored_fault(b, a))
        return "different";
    if (c->first_step == NEVER)
        return "equal";
    const rsi_tolerance *allowed = &c->tolerance;
    if (allowed->of_losses && (c->loss_missing || !(c->largest_gap <= allowed->loss_gap)))
        return "different";
    if (c->gate.unmeasured)
        return "incomparable";
    return allowed->of_losses || allowed->of_tensors ? "close" : "different";
}

bool rsi_comparison_passed(const json_t *comparison)
{
    const char *result = rsi_text_in(comparison, "result");
    return strcmp(result, "equal") == 0 || strcmp(result, "close") == 0;
}

json_t *rsi_compare_runs(rsi_db *db, int64_t a, int64_t b, rsi_tolerance tolerance)
{
    json_t *a_facts = describe_run(db, a), *b_facts = describe_run(db, b);
    comparer c = {db, a, b, tolerance, .first_step = NEVER, .largest_gap = NAN};
    c.gate = (rsi_tensor_gate){db, {a_facts, b_facts}, tolerance.tensor_distance, json_array()};
    if (tolerance.of_tensors)
        rsi_gate_begin(&c.gate);
    json_t *pairs = rsi_json_rows(db, rsi_db_query(db, PAIRS, "ii", a, b), false);
    for (size_t i = 0; i < json_array_size(pairs); i++)
        compare_pair(&c, json_array_get(pairs, i));

    json_t *comparison = json_object();
    rsi_json_put(db, comparison, "result", json_string(result_of(&c, a_facts, b_facts)));
    rsi_json_put(db, comparison, "first_difference",
                 !c.first_pair ? json_null()
                               : json_pack("{sI ss ss}", "step", (json_int_t)c.first_step, "tensor",
                                           rsi_text_in(c.first_pair, "tensor"), "variant",
                                           rsi_text_in(c.first_pair, "a")));
    rsi_json_put(db, comparison, "max_loss_gap",
                 isnan(c.largest_gap) || c.loss_missing ? json_null()
                                                        : rsi_json_number(c.largest_gap));
    rsi_json_put(db, comparison, "tolerance",
                 tolerance.of_losses ? json_real(tolerance.loss_gap) : json_null());
    rsi_json_put(db, comparison, "relative", json_boolean(tolerance.relative));
    rsi_json_put(db, comparison, "tensor_tolerance",
                 tolerance.of_tensors ? json_real(tolerance.tensor_distance) : json_null());
    rsi_json_put(db, comparison, "distances",
                 tolerance.of_tensors ? rsi_gate_json(&c.gate) : json_null());
    json_decref(c.gate.worst);
    rsi_json_put(db, comparison, "settings", rsi_changed_settings(db, a_facts, b_facts));
    rsi_json_put(db, comparison, "variants", pairs);
    rsi_json_put(db, comparison, "a", a_facts);
    rsi_json_put(db, comparison, "b", b_facts);
    if (!db->problem->status)
        return comparison;
    json_decref(comparison);
    return NULL;
}
