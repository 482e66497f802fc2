/* The data of the HTML report, which page/report.js draws. Steps and ranks are cut into a bounded
 * number of slices. A slice keeps its extremes, so a spike of one step still shows. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "arithmetic.h"
#include "coverage.h"
#include "exports.h"
#include "figures.h"
#include "report_page.h"
#include "summary.h"

/* These bound the page's size. */
enum { MOST_SLICES = 200, SLICES_IN_ALL = 640, MOST_MAP_ROWS = 96, MOST_PAIRS = 6 };
enum { MOST_POINTS = 2000 };

typedef struct {
    int64_t first, last, width;
} axis;

typedef struct {
    rsi_db *db;
    int64_t run;
    axis steps, ranks;
} reporter;

/* NaN for a slice without values. A value that is not finite makes its slice's high infinite. */
typedef struct {
    double low[MOST_SLICES], high[MOST_SLICES];
} extremes;

static axis axis_over(int64_t first, int64_t last, int slices)
{
    last = rsi_max(first, last);
    return (axis){first, last, (last - first) / slices + 1};
}

static int64_t slice_of(axis along, int64_t x)
{
    return (rsi_min(rsi_max(x, along.first), along.last) - along.first) / along.width;
}

static json_t *axis_json(axis along)
{
    return json_pack("{sI sI sI}", "first", (json_int_t)along.first, "last", (json_int_t)along.last,
                     "width", (json_int_t)along.width);
}

/* Takes rows of (position, value). */
static extremes extremes_of(rsi_db *db, sqlite3_stmt *rows, axis along)
{
    extremes found;
    for (int i = 0; i < MOST_SLICES; i++)
        found.low[i] = found.high[i] = NAN;
    while (rsi_db_next(db, rows)) {
        int64_t slice = slice_of(along, sqlite3_column_int64(rows, 0));
        double value =
            sqlite3_column_type(rows, 1) == SQLITE_NULL ? NAN : sqlite3_column_double(rows, 1);
        if (isfinite(value))
            found.low[slice] = fmin(found.low[slice], value);
        found.high[slice] = fmax(found.high[slice], isfinite(value) ? value : INFINITY);
    }
    return found;
}

static json_t *slices_json(rsi_db *db, const double *values, axis along)
{
    json_t *list = json_array();
    for (int64_t i = 0; i <= slice_of(along, along.last); i++)
        rsi_json_add(db, list, isnan(values[i]) ? json_null() : rsi_json_number(values[i]));
    return list;
}

/* One curve for each row of `names`; `values` is a query on the run and that name. */
static json_t *curves_of(const reporter *r, const char *names, const char *values, axis along)
{
    json_t *curves = json_array();
    sqlite3_stmt *row = rsi_db_query(r->db, names, "i", r->run);
    while (rsi_db_next(r->db, row)) {
        const char *name = rsi_text_at(row, 0);
        extremes found = extremes_of(r->db, rsi_db_query(r->db, values, "is", r->run, name), along);
        rsi_json_add(r->db, curves,
                     json_pack("{so so so}", "name", rsi_json_text(name), "low",
                               slices_json(r->db, found.low, along), "high",
                               slices_json(r->db, found.high, along)));
    }
    return curves;
}

/* ---- Errors ---- */

/* A module's output may rightly be a partial sum, so it has no check, and cannot fail a run. A run
 * that is incomplete or of format 1 has no checks at all. */
#define IS_JUDGED                                                                                  \
    "(e.name IN (SELECT tensor FROM checks WHERE run = ?1)"                                        \
    " OR NOT EXISTS (SELECT 1 FROM checks WHERE run = ?1))"

/* The first is the one that decided the verdict: that of the main finding's variant, and one that
 * is beyond its bound. Under verify, that is the f64 twin unless precision was lost. */
static const char PAIRS[] =
    "SELECT *, count(*) OVER () FROM (SELECT e.variant, against FROM stored_series e"
    " JOIN variants v USING (run, variant) LEFT JOIN (SELECT variant AS blamed, class FROM findings"
    "  WHERE run = ?1 AND severity = 'error' ORDER BY position LIMIT 1)"
    " WHERE e.run = ?1 AND against NOT NULL GROUP BY e.variant, against"
    " ORDER BY e.variant IN (blamed, blamed || '@f64') DESC,"
    " max(iif(" IS_JUDGED ", share, NULL)) > 1 DESC,"
    " (instr(e.variant, '@') > 0) != (class IS 'precision') DESC, max(share) DESC,"
    " under_test DESC, position LIMIT ?2)";

/* In the order of recording, each with its place among the worst. With ?4, also the step of a fault
 * that needs no bound, such as drift. */
static const char TENSORS[] =
    "SELECT id, substr(name, -80), judged, fault_step, row_number() OVER (ORDER BY judged DESC,"
    " fault_step NOT NULL OR rel_l2 IS NULL DESC, share DESC, rel_l2 DESC)"
    " FROM (SELECT *, " IS_JUDGED " AS judged FROM stored_series e LEFT JOIN"
    "  (SELECT tensor AS name, min(worst_step) AS fault_step FROM checks"
    "   WHERE run = ?1 AND ?4 AND failed AND NOT ifnull(share > 1, 0) GROUP BY tensor) USING (name)"
    "  WHERE run = ?1 AND variant = ?2 AND against = ?3) ORDER BY id";

/* Under --check-every, the steps at which tensors were compared, and not only scalars. */
static const char CHECKED_STEPS[] =
    "SELECT step, 0 FROM stored_series e CROSS JOIN stored_error s ON s.run = e.run"
    " AND s.series = e.id WHERE e.run = ?1 AND variant = ?2 AND against = ?3"
    " AND (SELECT json_extract(options, '$.\"check-every\"') != 1 FROM runs WHERE id = ?1)"
    " AND name NOT IN (SELECT name FROM stored_series WHERE run = ?1 AND shape = '[]')";

/* Scalars are compared at every step. Each goes to the next check, if one follows, or else the
 * largest error would drop to theirs between any two checks. */
static void move_to_checks(double *values, const double *checked)
{
    for (int i = MOST_SLICES - 1, next_check = -1; i >= 0; i--) {
        if (!isnan(checked[i])) {
            next_check = i;
        } else if (next_check >= 0) {
            values[next_check] = fmax(values[next_check], values[i]);
            values[i] = NAN;
        }
    }
}

/* The largest of one series in each slice. It raises `overall` to them, unless that is NULL. */
static extremes errors_of(const reporter *r, const char *query, int64_t series,
                          const extremes *checked, extremes *overall)
{
    extremes own = extremes_of(r->db, rsi_db_query(r->db, query, "ii", r->run, series), r->steps);
    move_to_checks(own.high, checked->high);
    for (int i = 0; overall && i < MOST_SLICES; i++)
        overall->high[i] = fmax(overall->high[i], own.high[i]);
    return own;
}

/* By step, the largest relative error of any tensor and the largest share of a bound; and a row of
 * the same for each of the worst tensors. */
static json_t *error_map(const reporter *r, const char *variant, const char *against,
                         int64_t most_rows, bool shows_faults)
{
    enum { SERIES, TENSOR, JUDGED, FAULT_STEP, PLACE };
    rsi_db *db = r->db;
    extremes checked =
        extremes_of(db, rsi_db_query(db, CHECKED_STEPS, "iss", r->run, variant, against), r->steps);
    extremes errors = extremes_of(db, NULL, r->steps), shares = errors;
    json_t *rows = json_array();
    json_int_t tensors = 0;
    sqlite3_stmt *row =
        rsi_db_query(db, TENSORS, "issi", r->run, variant, against, (int64_t)shows_faults);
    for (; rsi_db_next(db, row); tensors++) {
        int64_t series = sqlite3_column_int64(row, SERIES);
        bool judged = sqlite3_column_int(row, JUDGED);
        extremes error =
            errors_of(r, "SELECT step, rel_l2 FROM stored_error WHERE run = ? AND series = ?",
                      series, &checked, &errors);
        extremes share =
            errors_of(r, "SELECT step, share FROM stored_share WHERE run = ? AND series = ?",
                      series, &checked, judged ? &shares : NULL);
        if (sqlite3_column_type(row, FAULT_STEP) != SQLITE_NULL) {
            int64_t slice = slice_of(r->steps, sqlite3_column_int64(row, FAULT_STEP));
            share.high[slice] = shares.high[slice] = INFINITY;
        }
        if (sqlite3_column_int64(row, PLACE) <= most_rows)
            rsi_json_add(db, rows,
                         json_pack("{so sb so so}", "name", rsi_json_text(rsi_text_at(row, TENSOR)),
                                   "judged", judged, "high", slices_json(db, error.high, r->steps),
                                   "share", slices_json(db, share.high, r->steps)));
    }
    return json_pack("{so so sI so so so}", "variant", rsi_json_text(variant), "against",
                     rsi_json_text(against), "tensors", tensors, "high",
                     slices_json(db, errors.high, r->steps), "share",
                     slices_json(db, shares.high, r->steps), "rows", rows);
}

static json_t *error_maps(const reporter *r)
{
    json_t *maps = json_array();
    sqlite3_stmt *pair = rsi_db_query(r->db, PAIRS, "ii", r->run, (int64_t)MOST_PAIRS);
    while (rsi_db_next(r->db, pair))
        rsi_json_add(r->db, maps,
                     error_map(r, rsi_text_at(pair, 0), rsi_text_at(pair, 1),
                               MOST_MAP_ROWS / rsi_max(sqlite3_column_int64(pair, 2), 2),
                               json_array_size(maps) == 0));
    return maps;
}

/* ---- The page ---- */

/* A run as one point among others. */
#define POINTS                                                                                     \
    "SELECT id AS run, scenario, mode, tag, options, verdict, finding, seconds, " RSI_LAST_LOSS    \
    " AS loss, " RSI_PEAK_MEMORY " AS memory_bytes, " RSI_MOST_SENT " AS sent_bytes,"              \
    " (SELECT max(share) FROM checks WHERE run = r.id) AS share_of_bound FROM runs r"

/* Of runs with the same options, the latest stands for all. */
#define IN_BATCH                                                                                   \
    " WHERE id IN (SELECT first_value(a.id) OVER (PARTITION BY a.options"                          \
    "  ORDER BY a.started_at DESC, a.id DESC) FROM runs a JOIN runs named USING (scenario, mode)"  \
    "  WHERE named.id = ? AND a.tag IS named.tag)"

/* The terminal's own lines on what was compared. */
static json_t *coverage_lines(rsi_db *db, int64_t run)
{
    char *text = NULL;
    size_t size;
    FILE *lines = open_memstream(&text, &size);
    if (!lines)
        return NULL;
    rsi_print_coverage(db, lines, run);
    json_t *all = fclose(lines) == 0 && text ? rsi_json_text(text) : NULL;
    free(text);
    return all;
}

#define UNDER_TEST                                                                                 \
    " run = ?1 AND variant = (SELECT variant FROM variants WHERE run = ?1 AND under_test)"

static json_t *run_data(rsi_db *db, int64_t run, int slices)
{
    json_t *data = rsi_summary_json(db, run);
    bool from_set_up = rsi_db_integer(db,
                                      "SELECT 1 FROM errors WHERE run = ?1 AND step = 0 UNION"
                                      " ALL SELECT 1 FROM losses WHERE run = ?1 AND step = 0",
                                      "i", run);
    int64_t ranks = rsi_db_integer(db, "SELECT ranks FROM variants WHERE" UNDER_TEST, "i", run);
    reporter r = {db, run, axis_over(from_set_up ? 0 : 1, rsi_integer_in(data, "steps"), slices),
                  axis_over(0, ranks - 1, slices)};
    rsi_json_put(db, data, "coverage", coverage_lines(db, run));
    rsi_json_put(db, data, "point",
                 rsi_json_row(db, rsi_db_query(db, POINTS " WHERE id = ?", "i", run)));
    rsi_json_put(db, data, "findings", rsi_findings_with_sources(db, run));
    rsi_json_put(db, data, "step_axis", axis_json(r.steps));
    rsi_json_put(db, data, "rank_axis", axis_json(r.ranks));
    rsi_json_put(db, data, "under_test",
                 rsi_json_row(db, rsi_db_query(db,
                                               "SELECT max(variant) AS variant FROM variants"
                                               " WHERE" UNDER_TEST,
                                               "i", run)));
    rsi_json_put(db, data, "loss_curves",
                 curves_of(&r,
                           "SELECT variant FROM stored_series WHERE run = ? AND name = 'loss'"
                           " AND shape = '[]' ORDER BY id",
                           "SELECT step, loss FROM losses WHERE run = ? AND variant = ?", r.steps));
    rsi_json_put(db, data, "error_maps", error_maps(&r));
    rsi_json_put(db, data, "memory_curves",
                 curves_of(&r,
                           "SELECT column1 FROM (VALUES ('total'), ('parameters'), ('gradients'),"
                           " ('optimizer'), ('activations'))"
                           " WHERE EXISTS (SELECT 1 FROM memory WHERE" UNDER_TEST ")",
                           "SELECT rank, CASE ?2 WHEN 'total' THEN total WHEN 'parameters' THEN"
                           " parameters WHEN 'gradients' THEN gradients WHEN 'optimizer' THEN"
                           " optimizer ELSE activations END FROM memory WHERE" UNDER_TEST,
                           r.ranks));
    rsi_json_put(db, data, "traffic_curves",
                 curves_of(&r,
                           "SELECT kind FROM traffic WHERE" UNDER_TEST " GROUP BY kind"
                           " HAVING sum(wire_bytes) > 0 ORDER BY sum(wire_bytes) DESC",
                           "SELECT rank, sum(wire_bytes) FROM traffic WHERE" UNDER_TEST
                           " AND kind = ?2 GROUP BY rank",
                           r.ranks));
    return data;
}

/* Takes `all` over. */
static void write_page(rsi_db *db, json_t *all, FILE *out)
{
    char *data = rsi_json_dump(all, JSON_COMPACT | JSON_REAL_PRECISION(7));
    json_decref(all);
    if (!data)
        rsi_out_of_memory(db->problem);
    if (data && !db->problem->status) {
        fputs(PAGE_BEFORE_DATA, out);
        /* Only a '<' could end the script element, and in JSON it occurs only within strings. */
        for (const char *c = data; *c; c++)
            fprintf(out, *c == '<' ? "\\u%04x" : "%c", *c);
        fputs(PAGE_AFTER_DATA, out);
    }
    free(data);
}

void rsi_export_report(rsi_db *db, const int64_t *runs, int count, FILE *out)
{
    json_t *all = json_array();
    for (int i = 0; i < count; i++)
        rsi_json_add(db, all,
                     run_data(db, runs[i], (int)rsi_min(MOST_SLICES, SLICES_IN_ALL / count)));
    write_page(db, all, out);
}

void rsi_export_batch_report(rsi_db *db, int64_t run, FILE *out)
{
    int64_t count = rsi_db_integer(db, "SELECT count(*) FROM runs" IN_BATCH, "i", run);
    if (count > MOST_POINTS)
        rsi_reject(db->problem, "--batch draws at most %d runs, and this batch has %" PRId64,
                   MOST_POINTS, count);
    sqlite3_stmt *points = rsi_db_query(db, POINTS IN_BATCH " ORDER BY id", "i", run);
    write_page(db, json_pack("{so}", "points", rsi_json_rows(db, points, false)), out);
}
