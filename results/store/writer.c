#include "writer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <time.h>

#include "check_rows.h"

typedef enum { TRAFFIC, MEMORY, EVENT, ROUTE, STATEMENTS } statement;

static const char *const statements[STATEMENTS] = {
    [TRAFFIC] =
        ("INSERT INTO stored_traffic VALUES (?, ?, ?, ?, ?, ?6, ?7, ?8) ON CONFLICT DO UPDATE"
         " SET calls = calls + ?6, bytes = bytes + ?7, wire_bytes = wire_bytes + ?8"),
    [MEMORY] = "INSERT INTO stored_memory VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
    [EVENT] = "INSERT INTO stored_event VALUES (?, ?, ?, ?, ?, ?, ?, ?, nullif(?, ''), ?, ?, ?)",
    [ROUTE] = "INSERT INTO stored_route VALUES (?, ?, iif(?, ?, NULL), iif(?, ?, NULL))",
};

struct rsi_writer {
    rsi_db *db;
    rsi_run_header header;
    const rsi_run_plan *plan;
    rsi_series_set *series;
    int64_t run, events, findings_stored;
    bool lost_rows; /* in a transaction that failed */
    char started_at[32];
    sqlite3_stmt *prepared[STATEMENTS];
};

rsi_writer *rsi_writer_new(rsi_db *db, const rsi_run_header *header, const rsi_run_plan *plan)
{
    rsi_series_set *series = rsi_series_new(db);
    rsi_writer *writer = series ? calloc(1, sizeof *writer) : NULL;
    if (!writer) {
        rsi_series_free(series);
        rsi_out_of_memory(db->problem);
        return NULL;
    }
    *writer = (rsi_writer){.db = db, .header = *header, .plan = plan, .series = series};
    time_t now = time(NULL);
    strftime(writer->started_at, sizeof writer->started_at, "%FT%TZ",
             gmtime_r(&now, &(struct tm){0}));
    return writer;
}

void rsi_writer_free(rsi_writer *writer)
{
    if (!writer)
        return;
    for (int i = 0; i < STATEMENTS; i++)
        sqlite3_finalize(writer->prepared[i]);
    rsi_series_free(writer->series);
    free(writer);
}

rsi_series_set *rsi_writer_series(rsi_writer *writer)
{
    return writer->series;
}

int64_t rsi_writer_run(const rsi_writer *writer)
{
    return writer->run;
}

static void insert_run(rsi_writer *writer)
{
    const rsi_run_header *run = &writer->header;
    rsi_db_run(
        writer->db,
        "INSERT INTO stored_run (uuid, verdict, seconds, steps, scenario, mode, tag, options,"
        " command, started_at, version, build, blas, cpu, inputs)"
        " SELECT printf('%s-%s-4%s-%x%s-%s', substr(r, 1, 8), substr(r, 9, 4), substr(r, 13, 3),"
        " 8 + (random() & 3), substr(r, 16, 3), substr(r, 19, 12)), 'incomplete', 0, 0,"
        " ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ? FROM (SELECT lower(hex(randomblob(15))) AS r LIMIT 1)",
        "sssssssssss", run->scenario, run->mode, run->tag, run->options, run->command,
        writer->started_at, run->version, run->build, run->blas, run->cpu, run->inputs);
    writer->run = sqlite3_last_insert_rowid(writer->db->handle);
    for (int64_t i = 0; i < writer->plan->variant_count; i++) {
        const rsi_variant *variant = &writer->plan->variants[i];
        if (rsi_is_stored(variant))
            rsi_db_run(writer->db, "INSERT INTO stored_variant VALUES (?, ?, ?, ?, ?)", "iisis",
                       writer->run, i, variant->name, (int64_t)variant->ranks,
                       run->has_dtypes ? rs_dtype_name(variant->dtype) : NULL);
    }
}

static void insert_findings(rsi_writer *writer, const rsi_outcome *outcome)
{
    while (writer->findings_stored < outcome->finding_count) {
        const rsi_finding *f = &outcome->findings[writer->findings_stored++];
        rsi_db_run(
            writer->db,
            "INSERT INTO stored_finding VALUES (?, ?, ?, ?, ?, nullif(max(?, -1), -1), ?, ?)",
            "iisssiss", writer->run, writer->findings_stored, rsi_severity_name(f->severity),
            f->class, f->variant, f->step, f->tensor, f->message);
        if (f->sources)
            rsi_db_run(writer->db,
                       "INSERT INTO stored_source SELECT ?, ?, key, json_extract(value, '$[0]'),"
                       " json_extract(value, '$[1]') FROM json_each(?)",
                       "iis", writer->run, writer->findings_stored, f->sources);
    }
}

static void write_pending(rsi_writer *writer, const rsi_outcome *outcome, double seconds)
{
    if (writer->lost_rows)
        rsi_complain(writer->db->problem, RS_ERR_SYSTEM, "%s: an earlier write failed",
                     writer->db->path);
    if (outcome->out_of_memory)
        rsi_out_of_memory(writer->db->problem);
    if (!rsi_db_begin(writer->db))
        return;
    if (!writer->run)
        insert_run(writer);
    rsi_series_insert(writer->series, writer->run);
    insert_findings(writer, outcome);
    rsi_db_run(writer->db, "UPDATE stored_run SET steps = ?, seconds = ? WHERE id = ?", "idi",
               outcome->steps, seconds, writer->run);
}

/* After a rollback the run has a hole, or its id is free for another process: it must stay as it
 * is, incomplete, even if the caller clears the problem. */
static bool commit(rsi_writer *writer)
{
    writer->lost_rows |= !rsi_db_commit(writer->db);
    return !writer->lost_rows;
}

bool rsi_writer_flush(rsi_writer *writer, const rsi_outcome *outcome, double seconds)
{
    write_pending(writer, outcome, seconds);
    return commit(writer);
}

bool rsi_writer_finish(rsi_writer *writer, const rsi_run_ending *ending)
{
    const rsi_outcome *outcome = ending->outcome;
    const rsi_finding *finding = rsi_main_finding(outcome);
    write_pending(writer, outcome, ending->seconds);
    rsi_insert_checks(writer->db, writer->run, outcome);
    ending->write_measurements(ending->arg, writer);
    rsi_db_run(writer->db,
               "UPDATE stored_run SET verdict = ?, finding = ?, digest = ?, "
               " note = nullif(ltrim(ifnull(?, '') || ?, char(10)), '') WHERE id = ?",
               "sssssi", rsi_verdict_name(outcome->verdict), finding ? finding->class : NULL,
               rsi_format("%016" PRIx64, outcome->digest).text, ending->note, outcome->note,
               writer->run);
    return commit(writer);
}

static sqlite3_stmt *prepared(rsi_writer *writer, statement which)
{
    return rsi_db_prepared(writer->db, &writer->prepared[which], statements[which]);
}

void rsi_write_traffic(rsi_writer *writer, const char *variant, int rank, const char *group,
                       const char *kind, int64_t calls, int64_t bytes, int64_t wire_bytes)
{
    rsi_db_rerun(writer->db, prepared(writer, TRAFFIC), "isissiii", writer->run, variant,
                 (int64_t)rank, group, kind, calls, bytes, wire_bytes);
}

void rsi_write_memory(rsi_writer *writer, const char *variant, int rank, const int64_t peaks[5])
{
    rsi_db_rerun(writer->db, prepared(writer, MEMORY), "isiiiiii", writer->run, variant,
                 (int64_t)rank, peaks[0], peaks[1], peaks[2], peaks[3], peaks[4]);
}

void rsi_write_event(rsi_writer *writer, const rsi_stored_event *e)
{
    rsi_db_rerun(writer->db, prepared(writer, EVENT), "iisiissssidd", writer->run, ++writer->events,
                 e->variant, e->rank, e->step, e->type, e->name, e->group, e->label, e->bytes,
                 e->begins, e->ends);
    if (e->has_peer || e->has_stream)
        rsi_db_rerun(writer->db, prepared(writer, ROUTE), "iiiiii", writer->run, writer->events,
                     (int64_t)e->has_peer, e->peer, (int64_t)e->has_stream, e->stream);
}
