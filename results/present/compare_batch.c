/* Comparing the runs of two tags, in pairs. */
#include <string.h>

#include "compare_runs.h"
#include "summary.h"

/* A run that was repeated with the very same options counts as its latest repeat. Every other run
 * is in a pair, or beside a NULL: with the run of the same options if there is one, and else with
 * the latest that differs only in options that change no result, or that one side's build lacked
 * and the command leaves alone. Windows find these, for SQLite would run a join in quadratic time.
 */
static const char PAIRS[] =
    "WITH sides(side, tag) AS (VALUES (0, ?), (1, ?)),"
    " tagged AS (SELECT side, id, scenario, mode, options, command, started_at,"
    "  row_number() OVER"
    "  (PARTITION BY side, scenario, mode, options ORDER BY started_at DESC, id DESC) AS age"
    "  FROM sides JOIN runs USING (tag)),"
    " common AS MATERIALIZED (SELECT scenario, key FROM tagged, json_each(options)"
    "  GROUP BY scenario, key HAVING count(DISTINCT side) = 2),"
    " latest AS (SELECT *, json_array(scenario, mode,"
    "  (SELECT group_concat(term) FROM (SELECT key || '=' || quote(value) AS term"
    "   FROM json_each(options) WHERE value IS NOT NULL"
    "   AND ((scenario, key) IN common OR instr(command || ' ', '-' || key || ' '))"
    "   AND key NOT IN ('jobs', 'shuffle', 'trace', 'trace-limit', 'max-memory') ORDER BY key)))"
    "  AS settings FROM tagged WHERE age = 1),"
    " offers AS (SELECT side, id,"
    "  nullif(sum(id) OVER (PARTITION BY scenario, mode, options) - id, 0) AS twin,"
    "  first_value(iif(side, NULL, id)) OVER (alike ORDER BY side, started_at DESC, id DESC) AS a,"
    "  first_value(iif(side, id, NULL)) OVER (alike ORDER BY -side, started_at DESC, id DESC) AS b"
    "  FROM latest WINDOW alike AS (PARTITION BY settings))"
    " SELECT DISTINCT iif(side, ifnull(twin, a), id), iif(side, id, ifnull(twin, b)),"
    " (SELECT count(*) FROM tagged WHERE age > 1) FROM offers"
    " ORDER BY 1 NULLS LAST, 2";

int64_t rsi_runs_with_tag(rsi_db *db, const char *tag)
{
    return rsi_db_integer(db, "SELECT count(*) FROM runs WHERE tag = ?", "s", tag);
}

static json_t *describe_unpaired(rsi_db *db, int64_t a, int64_t b)
{
    json_t *facts = rsi_run_json(db, a ? a : b);
    rsi_json_put(db, facts, "only_in", json_string(a ? "a" : "b"));
    return facts;
}

static const char *result_of(const json_t *pairs, const json_t *unpaired)
{
    bool passed = json_array_size(unpaired) == 0, equal = true;
    for (size_t i = 0; i < json_array_size(pairs); i++) {
        passed &= rsi_comparison_passed(json_array_get(pairs, i));
        equal &= strcmp(rsi_text_in(json_array_get(pairs, i), "result"), "equal") == 0;
    }
    return !passed ? "different" : equal ? "equal" : "close";
}

json_t *rsi_compare_batches(rsi_db *db, const char *a_tag, const char *b_tag,
                            rsi_tolerance tolerance)
{
    const char *const tags[] = {a_tag, b_tag};
    for (int side = 0; side < 2; side++)
        if (!rsi_runs_with_tag(db, tags[side]))
            rsi_reject(db->problem, "--batch compares two tags, and %s has no run tagged \"%.80s\"",
                       db->path, tags[side]);

    json_t *pairs = json_array(), *unpaired = json_array();
    int64_t superseded = 0;
    sqlite3_stmt *row = rsi_db_query(db, PAIRS, "ss", a_tag, b_tag);
    while (rsi_db_next(db, row)) {
        int64_t a = sqlite3_column_int64(row, 0), b = sqlite3_column_int64(row, 1);
        superseded = sqlite3_column_int64(row, 2);
        if (a && b)
            rsi_json_add(db, pairs, rsi_compare_runs(db, a, b, tolerance));
        else
            rsi_json_add(db, unpaired, describe_unpaired(db, a, b));
    }

    json_t *batch = json_object();
    rsi_json_put(db, batch, "result", json_string(result_of(pairs, unpaired)));
    rsi_json_put(db, batch, "a", rsi_json_text(a_tag));
    rsi_json_put(db, batch, "b", rsi_json_text(b_tag));
    rsi_json_put(db, batch, "superseded", json_integer(superseded));
    rsi_json_put(db, batch, "unpaired", unpaired);
    rsi_json_put(db, batch, "pairs", pairs);
    if (!db->problem->status)
        return batch;
    json_decref(batch);
    return NULL;
}
