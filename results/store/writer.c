#include "writer.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <xxhash.h>

#include "arithmetic.h"

enum { MOST_VARIANTS = 32, MOST_FINDINGS = 24, MOST_WARNINGS = 8, ROWS_IN_A_BATCH = 20000 };

typedef enum {
    SCALAR,
    TENSOR,
    ERROR,
    SERIES,
    TOTALS,
    TRAFFIC,
    MEMORY,
    EVENT,
    STATEMENTS
} statement;

static const char *const statements[STATEMENTS] = {
    [SCALAR] = "INSERT INTO stored_scalar VALUES (?, ?, ?, ?)",
    [TENSOR] = "INSERT INTO stored_tensor VALUES (?, ?, ?, ?, ?, ?)",
    [ERROR] = "INSERT INTO stored_error VALUES (?, ?, ?, ?, ?)",
    [SERIES] = "INSERT INTO stored_series (run, id, variant, name, against, dtype, shape)"
               " VALUES (?, ?, ?, ?, ?, ?, ?)",
    [TOTALS] = "UPDATE stored_series SET worst_step = ?3, max_abs = ?4, rel_l2 = ?5, share = ?6,"
               " mean_abs = ?7, mean_bound = ?8, hash = ?9 WHERE run = ?1 AND id = ?2",
    [TRAFFIC] =
        "INSERT INTO stored_traffic VALUES (?, ?, ?, ?, ?, ?6, ?7, ?8) ON CONFLICT DO UPDATE"
        " SET calls = calls + ?6, bytes = bytes + ?7, wire_bytes = wire_bytes + ?8",
    [MEMORY] = "INSERT INTO stored_memory VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
    [EVENT] = "INSERT INTO stored_event VALUES (?, ?, ?, ?, ?, ?, ?, ?, nullif(?, ''), ?, ?, ?)",
};

typedef struct {
    statement table;
    int series;
    int64_t step, hash, nonfinite;
    double first, second;
} row;

typedef struct {
    char *variant, *name, *against, *dtype, *shape; /* until inserted */
    bool changed;
    uint64_t hash;
    int64_t steps, worst_step;
    double max_abs, rel_l2, share, abs_sum, mean_bound;
} series_state;

typedef struct {
    const char *class;
    char *message, *variant, *tensor;
    int64_t step;
    bool warning;
} kept_finding;

struct rsi_writer {
    rsi_db *db;
    rsi_run_header header;
    int64_t run, events;
    bool lost_rows; /* in a transaction that failed */
    char started_at[32];
    sqlite3_stmt *prepared[STATEMENTS];
    struct {
        const char *name, *dtype;
        int64_t ranks;
    } variants[MOST_VARIANTS];
    kept_finding findings[MOST_FINDINGS + MOST_WARNINGS];
    series_state *series;
    row *rows;
    int variant_count, finding_count, warning_count, findings_stored;
    int64_t series_count, series_capacity, row_count, row_capacity;
};

rsi_writer *rsi_writer_new(rsi_db *db, const rsi_run_header *header)
{
    rsi_writer *writer = calloc(1, sizeof *writer);
    if (!writer) {
        rsi_out_of_memory(db->problem);
        return NULL;
    }
    writer->db = db;
    writer->header = *header;
    time_t now = time(NULL);
    strftime(writer->started_at, sizeof writer->started_at, "%FT%TZ",
             gmtime_r(&now, &(struct tm){0}));
    return writer;
}

static void free_names(series_state *series)
{
    char **names[] = {&series->variant, &series->name, &series->against, &series->dtype,
                      &series->shape};
    for (int i = 0; i < RSI_COUNT(names); i++) {
        free(*names[i]);
        *names[i] = NULL;
    }
}

void rsi_writer_free(rsi_writer *writer)
{
    if (!writer)
        return;
    for (int i = 0; i < STATEMENTS; i++)
        sqlite3_finalize(writer->prepared[i]);
    for (int i = 0; i < writer->finding_count; i++) {
        free(writer->findings[i].message);
        free(writer->findings[i].variant);
        free(writer->findings[i].tensor);
    }
    for (int64_t i = 0; i < writer->series_count; i++)
        free_names(&writer->series[i]);
    free(writer->series);
    free(writer->rows);
    free(writer);
}

static char *copy_of(rsi_writer *writer, const char *text)
{
    char *copy = text ? strdup(text) : NULL;
    if (text && !copy)
        rsi_out_of_memory(writer->db->problem);
    return copy;
}

/* `array`, with room for one more element; NULL, leaving it as it was, when out of memory. */
static void *with_room(rsi_writer *writer, void *array, int64_t count, int64_t *capacity,
                       size_t size)
{
    if (count < *capacity)
        return array;
    void *grown = realloc(array, (size_t)(2 * count + 64) * size);
    if (grown)
        *capacity = 2 * count + 64;
    else
        rsi_out_of_memory(writer->db->problem);
    return grown;
}

void rsi_write_variant(rsi_writer *writer, const char *name, int ranks, const char *dtype)
{
    if (writer->variant_count == MOST_VARIANTS)
        return;
    writer->variants[writer->variant_count].name = name;
    writer->variants[writer->variant_count].dtype = dtype;
    writer->variants[writer->variant_count++].ranks = ranks;
}

int rsi_write_series(rsi_writer *writer, const rsi_series *series)
{
    series_state *all = with_room(writer, writer->series, writer->series_count,
                                  &writer->series_capacity, sizeof *all);
    if (!all)
        return 0;
    writer->series = all;
    all[writer->series_count] = (series_state){copy_of(writer, series->variant),
                                               copy_of(writer, series->name),
                                               copy_of(writer, series->against),
                                               copy_of(writer, series->dtype),
                                               copy_of(writer, series->shape),
                                               .share = NAN,
                                               .mean_bound = NAN};
    return (int)++writer->series_count;
}

static void add_row(rsi_writer *writer, row added)
{
    row *rows =
        with_room(writer, writer->rows, writer->row_count, &writer->row_capacity, sizeof *rows);
    if (rows) {
        writer->rows = rows;
        rows[writer->row_count++] = added;
    }
}

/* Series with equal hashes can be called equal without reading their rows. */
static void extend_hash(rsi_writer *writer, int series, int64_t step, const void *eight_bytes)
{
    if (!series)
        return;
    series_state *state = &writer->series[series - 1];
    uint64_t entry[2] = {(uint64_t)step};
    memcpy(&entry[1], eight_bytes, sizeof entry[1]);
    state->hash = XXH3_64bits_withSeed(entry, sizeof entry, state->hash);
    state->changed = true;
}

void rsi_write_scalar(rsi_writer *writer, int series, int64_t step, double value)
{
    extend_hash(writer, series, step, &value);
    add_row(writer, (row){SCALAR, series, step, .first = value});
}

void rsi_write_tensor(rsi_writer *writer, int series, int64_t step, uint64_t hash, double l2,
                      int64_t nonfinite)
{
    extend_hash(writer, series, step, &hash);
    add_row(writer, (row){TENSOR, series, step, (int64_t)hash, nonfinite, .first = l2});
}

void rsi_write_error(rsi_writer *writer, int series, int64_t step, double max_abs, double rel_l2,
                     double share)
{
    if (!series)
        return;
    add_row(writer, (row){ERROR, series, step, .first = max_abs, .second = rel_l2});
    series_state *state = &writer->series[series - 1];
    bool first_nan = isnan(rel_l2) && !isnan(state->rel_l2);
    if (state->steps++ == 0 || rel_l2 > state->rel_l2 || first_nan) {
        state->worst_step = step;
        state->max_abs = max_abs;
        state->rel_l2 = rel_l2;
    }
    state->share = fmax(state->share, share);
    state->abs_sum += max_abs;
    state->changed = true;
}

void rsi_write_mean_bound(rsi_writer *writer, int series, double bound)
{
    if (series) {
        writer->series[series - 1].mean_bound = bound;
        writer->series[series - 1].changed = true;
    }
}

void rsi_write_finding(rsi_writer *writer, const rsi_finding *finding)
{
    int errors = writer->finding_count - writer->warning_count;
    /* One place is kept for whatever ends the run. */
    int room = finding->warning ? MOST_WARNINGS - writer->warning_count
                                : MOST_FINDINGS - errors - (finding->tensor != NULL);
    if (room <= 0)
        return;
    writer->warning_count += finding->warning;
    writer->findings[writer->finding_count++] = (kept_finding){finding->class,
                                                               copy_of(writer, finding->message),
                                                               copy_of(writer, finding->variant),
                                                               copy_of(writer, finding->tensor),
                                                               finding->step,
                                                               finding->warning};
}

static const char *first_class(const rsi_writer *writer, bool warning)
{
    for (int i = 0; i < writer->finding_count; i++)
        if (writer->findings[i].warning == warning)
            return writer->findings[i].class;
    return NULL;
}

const char *rsi_writer_failed_class(const rsi_writer *writer)
{
    return first_class(writer, false);
}

const char *rsi_writer_warning_class(const rsi_writer *writer)
{
    return first_class(writer, true);
}

static sqlite3_stmt *prepared(rsi_writer *writer, statement which)
{
    if (!writer->prepared[which])
        writer->prepared[which] = rsi_db_query(writer->db, statements[which], "");
    return writer->prepared[which];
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
    for (int64_t i = 0; i < writer->variant_count; i++)
        rsi_db_run(writer->db, "INSERT INTO stored_variant VALUES (?, ?, ?, ?, ?)", "iisis",
                   writer->run, i, writer->variants[i].name, writer->variants[i].ranks,
                   writer->variants[i].dtype);
}

static void insert_series(rsi_writer *writer)
{
    for (int64_t i = 0; i < writer->series_count; i++) {
        series_state *s = &writer->series[i];
        if (s->name)
            rsi_db_rerun(writer->db, prepared(writer, SERIES), "iisssss", writer->run, i + 1,
                         s->variant, s->name, s->against, s->dtype, s->shape);
        free_names(s);
        if (s->changed)
            rsi_db_rerun(writer->db, prepared(writer, TOTALS), "iiidddddi", writer->run, i + 1,
                         s->worst_step, s->max_abs, s->rel_l2, s->share,
                         s->abs_sum / (double)s->steps, s->mean_bound, (int64_t)s->hash);
        s->changed = false;
    }
}

static void insert_rows(rsi_writer *writer)
{
    for (int64_t i = 0; i < writer->row_count; i++) {
        const row *r = &writer->rows[i];
        sqlite3_stmt *insert = prepared(writer, r->table);
        int64_t series = r->series;
        if (r->table == TENSOR)
            rsi_db_rerun(writer->db, insert, "iiiidi", writer->run, series, r->step, r->hash,
                         r->first, r->nonfinite);
        else
            rsi_db_rerun(writer->db, insert, r->table == ERROR ? "iiidd" : "iiid", writer->run,
                         series, r->step, r->first, r->second);
    }
    writer->row_count = 0;
    for (; writer->findings_stored < writer->finding_count; writer->findings_stored++) {
        const kept_finding *f = &writer->findings[writer->findings_stored];
        rsi_db_run(
            writer->db,
            "INSERT INTO stored_finding VALUES (?, ?, ?, ?, ?, nullif(max(?, -1), -1), ?, ?)",
            "iisssiss", writer->run, (int64_t)writer->findings_stored + 1,
            f->warning ? "warning" : "error", f->class, f->variant, f->step, f->tensor, f->message);
    }
}

static void write_pending(rsi_writer *writer, int64_t steps, double seconds)
{
    if (writer->lost_rows)
        rsi_complain(writer->db->problem, RS_ERR_SYSTEM, "%s: an earlier write failed",
                     writer->db->path);
    if (!rsi_db_begin(writer->db))
        return;
    if (!writer->run)
        insert_run(writer);
    insert_series(writer);
    insert_rows(writer);
    rsi_db_run(writer->db, "UPDATE stored_run SET steps = ?, seconds = ? WHERE id = ?", "idi",
               steps, seconds, writer->run);
}

/* After a rollback the run has a hole, or its id is free for another process: it must stay as it
 * is, incomplete, even if the caller clears the problem. */
static bool commit(rsi_writer *writer)
{
    writer->lost_rows |= !rsi_db_commit(writer->db);
    return !writer->lost_rows;
}

bool rsi_writer_flush(rsi_writer *writer, int64_t steps, double seconds)
{
    write_pending(writer, steps, seconds);
    return commit(writer);
}

bool rsi_writer_is_full(const rsi_writer *writer)
{
    return writer->row_count >= ROWS_IN_A_BATCH;
}

int64_t rsi_writer_run(const rsi_writer *writer)
{
    return writer->run;
}

bool rsi_writer_finish(rsi_writer *writer, const rsi_run_ending *ending,
                       void (*measurements)(void *arg), void *arg)
{
    write_pending(writer, ending->steps, ending->seconds);
    measurements(arg);
    rsi_db_run(writer->db,
               "UPDATE stored_run SET verdict = ?, finding = ?, digest = ?, note = nullif(?, '')"
               " WHERE id = ?",
               "ssssi", ending->verdict, ending->finding,
               rsi_format("%016" PRIx64, ending->digest).text, ending->note, writer->run);
    return commit(writer);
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
}
