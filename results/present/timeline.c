/* A run's events in Chrome's trace format: a process for each variant, a thread for each rank.
 * The slices of one thread must nest, and transfers in flight do not. So they go on further threads
 * below their rank's, each on the first that is free. A call on a GPU goes on its stream's. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "exports.h"

/* A stuck call has no end. It is drawn, with the spans around it, until after all else. */
static const char EVENTS[] =
    "WITH own AS MATERIALIZED (SELECT * FROM events LEFT JOIN stored_route USING (run, position)"
    "  WHERE run = ?1 AND variant = ?2),"
    " stuck AS MATERIALIZED (SELECT rank, min(position) AS position, begins FROM own"
    "  WHERE type = 'stuck' GROUP BY rank)"
    " SELECT e.rank, type, name, step, group_name, label, bytes, e.begins,"
    " iif(e.position = s.position OR type = 'span' AND e.position > s.position"
    "  AND e.begins <= s.begins, (SELECT max(ends) * 1.25 + 1e-4 FROM own), ends) AS drawn_to,"
    " peer, stream"
    " FROM own e LEFT JOIN stuck s USING (rank)"
    " ORDER BY e.rank, e.begins, drawn_to DESC, e.position DESC";

enum { RANK, TYPE, NAME, STEP, GROUP, LABEL, BYTES, BEGINS, ENDS, PEER, STREAM };

/* Stream 0 is the default one, and those above PyTorch's pools are NCCL's. */
enum { NO_STREAM = -1, LAST_POOLED_STREAM = 64 };

typedef struct {
    int stream;
    double free_from;
} lane;

enum { FIRST_THREAD = 1000 }; /* viewers treat a thread with its process's id as special */

typedef struct {
    rsi_db *db;
    FILE *out;
    int64_t written;
    int process, rank;
    int thread; /* the rank's own; those of its lanes follow */
    lane *lanes;
    int lane_count;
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

static rsi_phrase stream_name(int stream)
{
    if (stream > LAST_POOLED_STREAM)
        return rsi_format("NCCL stream %d", stream - LAST_POOLED_STREAM);
    return stream ? rsi_format("stream %d", stream) : rsi_format("default stream");
}

/* The first of the stream's lanes that is free. Messages of one batch are in flight together, so
 * even a stream may need several. */
static int thread_of_lane(timeline *t, int stream, double begins, double ends)
{
    int i = 0;
    while (i < t->lane_count && (t->lanes[i].stream != stream || t->lanes[i].free_from > begins))
        i++;
    if (i == t->lane_count) {
        lane *grown = realloc(t->lanes, (size_t)(i + 1) * sizeof *grown);
        if (!grown)
            return rsi_out_of_memory(t->db->problem);
        t->lanes = grown;
        name_thread(
            t, t->thread + ++t->lane_count,
            rsi_format(" %s", stream == NO_STREAM ? "in flight" : stream_name(stream).text).text);
    }
    t->lanes[i] = (lane){stream, ends};
    return t->thread + 1 + i;
}

static int stream_of(sqlite3_stmt *row)
{
    return sqlite3_column_type(row, STREAM) == SQLITE_NULL ? NO_STREAM
                                                           : sqlite3_column_int(row, STREAM);
}

/* Such as "wait for send to rank 3". */
static rsi_phrase title_of(sqlite3_stmt *row)
{
    const char *type = rsi_text_at(row, TYPE), *name = rsi_text_at(row, NAME);
    const char *prefix = strcmp(type, "stuck") == 0  ? "STUCK in "
                         : strcmp(type, "wait") == 0 ? "wait for "
                                                     : "";
    if (sqlite3_column_type(row, PEER) == SQLITE_NULL)
        return rsi_format("%s%s", prefix, name);
    return rsi_format("%s%s %s rank %d", prefix, name, strcmp(name, "send") == 0 ? "to" : "from",
                      sqlite3_column_int(row, PEER));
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
    if (sqlite3_column_type(row, PEER) != SQLITE_NULL)
        rsi_json_put(db, details, "peer", json_integer(sqlite3_column_int(row, PEER)));
    if (stream_of(row) != NO_STREAM)
        rsi_json_put(db, details, "stream", json_string(stream_name(stream_of(row)).text));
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
    bool has_lane =
        strcmp(type, "async") == 0 || (strcmp(type, "call") == 0 && stream_of(row) != NO_STREAM);
    int thread = has_lane ? thread_of_lane(t, stream_of(row), begins, ends) : t->thread;
    emit(t, json_pack("{ss so so si si sf sf ss* so}", "ph", "X", "name",
                      rsi_json_text(title_of(row).text), "cat", rsi_json_text(type), "pid",
                      t->process, "tid", thread, "ts", begins / 1e3, "dur", (ends - begins) / 1e3,
                      "cname", stuck ? "terrible" : NULL, "args", details_of(t->db, row)));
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
            t->thread += 1 + t->lane_count;
            t->lane_count = 0;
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
    free(t.lanes);
}
