/* A run's events in Chrome's trace format: a process for each variant, a thread for each rank.
 * The slices of one thread must nest, and transfers in flight do not. So they go on further threads
 * below their rank's, each on the first that is free. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "exports.h"

/* A stuck call has no end. It is drawn, with the spans around it, until after all else. */
static const char EVENTS[] =
    "WITH own AS MATERIALIZED (SELECT * FROM events WHERE run = ?1 AND variant = ?2),"
    " stuck AS MATERIALIZED (SELECT rank, min(position) AS position, begins FROM own"
    "  WHERE type = 'stuck' GROUP BY rank)"
    " SELECT e.rank, type, name, step, group_name, label, bytes, e.begins,"
    " iif(e.position = s.position OR type = 'span' AND e.position > s.position"
    "  AND e.begins <= s.begins, (SELECT max(ends) * 1.25 + 1e-4 FROM own), ends) AS drawn_to"
    " FROM own e LEFT JOIN stuck s USING (rank)"
    " ORDER BY e.rank, e.begins, drawn_to DESC, e.position DESC";

enum { RANK, TYPE, NAME, STEP, GROUP, LABEL, BYTES, BEGINS, ENDS };

enum { FIRST_THREAD = 1000 }; /* viewers treat a thread with its process's id as special */

typedef struct {
    rsi_db *db;
    FILE *out;
    int64_t written;
    int process, rank;
    int thread;        /* the rank's own; its lanes for transfers follow */
    double *lane_ends; /* when each becomes free */
    int lanes;
} timeline;

static void emit(timeline *t, json_t *event)
{
    /* 15 digits show microseconds to three places without binary noise. */
    char *text = rsi_json_dump(event, JSON_COMPACT | JSON_REAL_PRECISION(15));
    if (text)
        fprintf(t->out, "%s\n%s", t->written++ ? "," : "", text);
    else
        rsi_out_of_memory(t->db->problem);
    free(text);
    json_decref(event);
}

static void emit_metadata(timeline *t, int thread, const char *what, const char *key, json_t *value)
{
    emit(t, json_pack("{ss ss si si s{so}}", "ph", "M", "name", what, "pid", t->process, "tid",
                      thread, "args", key, value));
}

static void name_thread(timeline *t, int thread, const char *suffix)
{
    emit_metadata(t, thread, "thread_name", "name", json_sprintf("rank %d%s", t->rank, suffix));
    emit_metadata(t, thread, "thread_sort_index", "sort_index", json_integer(thread));
}

static int thread_for_transfer(timeline *t, double begins, double ends)
{
    int lane = 0;
    while (lane < t->lanes && t->lane_ends[lane] > begins)
        lane++;
    if (lane == t->lanes) {
        double *grown = realloc(t->lane_ends, (size_t)(lane + 1) * sizeof *grown);
        if (!grown)
            return rsi_out_of_memory(t->db->problem);
        t->lane_ends = grown;
        name_thread(t, t->thread + ++t->lanes, " in flight");
    }
    t->lane_ends[lane] = ends;
    return t->thread + 1 + lane;
}

static json_t *details_of(rsi_db *db, sqlite3_stmt *row)
{
    json_t *details = json_pack("{sI}", "step", sqlite3_column_int64(row, STEP));
    if (*rsi_text_at(row, GROUP)) {
        rsi_json_put(db, details, "group", rsi_json_text(rsi_text_at(row, GROUP)));
        rsi_json_put(db, details, "bytes", json_integer(sqlite3_column_int64(row, BYTES)));
    }
    if (*rsi_text_at(row, LABEL))
        rsi_json_put(db, details, "label", rsi_json_text(rsi_text_at(row, LABEL)));
    return details;
}

static void emit_slice(timeline *t, sqlite3_stmt *row)
{
    /* In whole nanoseconds, as viewers count, so that rounding cannot push a slice out of the one
     * around it. */
    double begins = round(sqlite3_column_double(row, BEGINS) * 1e9),
           ends = round(sqlite3_column_double(row, ENDS) * 1e9);
    const char *type = rsi_text_at(row, TYPE);
    bool stuck = strcmp(type, "stuck") == 0;
    const char *prefix = stuck ? "STUCK in " : strcmp(type, "wait") == 0 ? "wait for " : "";
    int thread = strcmp(type, "async") == 0 ? thread_for_transfer(t, begins, ends) : t->thread;
    emit(t, json_pack("{ss so so si si sf sf ss* so}", "ph", "X", "name",
                      rsi_json_text(rsi_format("%s%s", prefix, rsi_text_at(row, NAME)).text), "cat",
                      rsi_json_text(type), "pid", t->process, "tid", thread, "ts", begins / 1e3,
                      "dur", (ends - begins) / 1e3, "cname", stuck ? "terrible" : NULL, "args",
                      details_of(t->db, row)));
}

static void emit_variant(timeline *t, int64_t run, const char *variant)
{
    t->process++;
    t->rank = -1;
    sqlite3_stmt *row = rsi_db_query(t->db, EVENTS, "is", run, variant);
    while (rsi_db_next(t->db, row)) {
        if (t->rank < 0)
            emit_metadata(t, 0, "process_name", "name", rsi_json_text(variant));
        if (sqlite3_column_int(row, RANK) != t->rank) {
            t->rank = sqlite3_column_int(row, RANK);
            t->thread += 1 + t->lanes;
            t->lanes = 0;
            name_thread(t, t->thread, "");
        }
        emit_slice(t, row);
    }
}

static void explain_absence(rsi_db *db, int64_t run)
{
    bool traced = rsi_db_integer(
        db, "SELECT json_extract(options, '$.trace') FROM runs WHERE id = ?", "i", run);
    rsi_reject(db->problem, "run %" PRId64 " has no events: %s", run,
               traced ? "they are stored when a run ends, and it made none or was cut off"
                      : "run it again with --trace to record them");
}

void rsi_export_trace(rsi_db *db, int64_t run, FILE *out)
{
    if (!rsi_db_integer(db, "SELECT 1 FROM events WHERE run = ?", "i", run))
        explain_absence(db, run);
    if (db->problem->status)
        return;
    timeline t = {db, out, .thread = FIRST_THREAD - 1};
    fputs("{\"displayTimeUnit\":\"ms\",\"traceEvents\":[", out);
    sqlite3_stmt *variant =
        rsi_db_query(db, "SELECT variant FROM variants WHERE run = ? ORDER BY position", "i", run);
    while (rsi_db_next(db, variant))
        emit_variant(&t, run, rsi_text_at(variant, 0));
    fputs("\n]}\n", out);
    free(t.lane_ends);
}
