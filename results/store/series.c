#include "series.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "arithmetic.h"
#include "histories.h"

enum { ROWS_IN_A_BATCH = 20000 };

typedef enum { SCALAR, TENSOR, PROJECTION, ERROR, SHARE, SERIES, TOTALS, STATEMENTS } statement;

static const char *const statements[STATEMENTS] = {
    [SCALAR] = "INSERT INTO stored_scalar VALUES (?, ?, ?, ?)",
    [TENSOR] = "INSERT INTO stored_tensor VALUES (?, ?, ?, ?, ?, ?)",
    [PROJECTION] = "INSERT INTO stored_projection VALUES (?, ?, ?, ?)",
    [ERROR] = "INSERT INTO stored_error VALUES (?, ?, ?, ?, ?)",
    [SHARE] = "INSERT INTO stored_share VALUES (?, ?, ?, ?)",
    [SERIES] = "INSERT INTO stored_series (run, id, variant, name, against, dtype, shape)"
               " VALUES (?, ?, ?, ?, ?, ?, ?)",
    [TOTALS] = "UPDATE stored_series SET worst_step = ?3, max_abs = ?4, rel_l2 = ?5, share = ?6,"
               " mean_abs = ?7, mean_bound = ?8, hash = ?9 WHERE run = ?1 AND id = ?2",
};

typedef struct {
    statement table;
    int64_t series, step, hash, nonfinite;
    double first, second;
    int64_t projection; /* its place among the set's, from 1; 0 for none */
} row;

typedef struct {
    const char *variant, *name;
    const char *against; /* NULL but for errors, which have no dtype or shape */
    const char *dtype;
    int ndim;
    int64_t dims[RSI_MAX_DIMS];

    bool inserted, changed;
    uint64_t hash;
    int64_t steps, worst_step;
    double max_abs, rel_l2, share, abs_sum, mean_bound;
} series;

/* A name's series, by their ids, which begin at 1; 0 for none yet. */
typedef struct {
    int of_variant[RSI_MAX_VARIANTS], of_pair[RSI_MAX_PAIRS];
} series_ids;

struct rsi_series_set {
    rsi_db *db;
    sqlite3_stmt *prepared[STATEMENTS];
    rsi_histories ids;
    series *all;
    row *rows;
    rsi_projection *projections;
    int64_t series_count, series_capacity, row_count, row_capacity, projection_count,
        projection_capacity;
};

rsi_series_set *rsi_series_new(rsi_db *db)
{
    rsi_series_set *set = calloc(1, sizeof *set);
    if (set)
        *set = (rsi_series_set){.db = db, .ids.bytes = sizeof(series_ids)};
    else
        rsi_out_of_memory(db->problem);
    return set;
}

void rsi_series_free(rsi_series_set *set)
{
    if (!set)
        return;
    for (int i = 0; i < STATEMENTS; i++)
        sqlite3_finalize(set->prepared[i]);
    rsi_histories_clear(&set->ids);
    free(set->all);
    free(set->rows);
    free(set->projections);
    free(set);
}

/* `array`, with room for one more element; NULL, leaving it as it was, when out of memory. */
static void *with_room(rsi_series_set *set, void *array, int64_t count, int64_t *capacity,
                       size_t size)
{
    if (count < *capacity)
        return array;
    void *grown = realloc(array, (size_t)(2 * count + 64) * size);
    if (grown)
        *capacity = 2 * count + 64;
    else
        rsi_out_of_memory(set->db->problem);
    return grown;
}

/* The series with this id, which is made from `description` if it is 0. NULL when out of memory. */
static series *series_at(rsi_series_set *set, int *id, series description)
{
    if (!*id) {
        series *all =
            with_room(set, set->all, set->series_count, &set->series_capacity, sizeof *all);
        if (!all)
            return NULL;
        description.share = description.mean_bound = NAN;
        set->all = all;
        all[set->series_count] = description;
        *id = (int)++set->series_count;
    }
    set->all[*id - 1].changed = true;
    return &set->all[*id - 1];
}

static void add_row(rsi_series_set *set, row added)
{
    row *rows = with_room(set, set->rows, set->row_count, &set->row_capacity, sizeof *rows);
    if (rows) {
        set->rows = rows;
        rows[set->row_count++] = added;
    }
}

/* Its place, for a row; 0 when out of memory. */
static int64_t add_projection(rsi_series_set *set, const rsi_projection *added)
{
    rsi_projection *projections = with_room(set, set->projections, set->projection_count,
                                            &set->projection_capacity, sizeof *projections);
    if (!projections)
        return 0;
    set->projections = projections;
    projections[set->projection_count] = *added;
    return ++set->projection_count;
}

static void add_value(rsi_series_set *set, series_ids *ids, const rsi_comparison *c, int variant)
{
    const rsi_assembly *assembly = &c->tensor->in[variant];
    const rsi_summary *summary = &c->of[variant];
    series description = {.variant = c->plan->variants[variant].name,
                          .name = rsi_history_name(ids),
                          .dtype = rs_dtype_name(assembly->recorded),
                          .ndim = assembly->whole.ndim};
    memcpy(description.dims, assembly->whole.global, sizeof description.dims);
    series *s = series_at(set, &ids->of_variant[variant], description);
    if (!s)
        return;

    /* Series with equal hashes can be called equal without reading their rows. */
    bool scalar = assembly->whole.ndim == 0;
    uint64_t entry[2] = {(uint64_t)c->step, summary->hash};
    if (scalar)
        memcpy(&entry[1], &summary->value, sizeof entry[1]);
    s->hash = XXH3_64bits_withSeed(entry, sizeof entry, s->hash);
    int64_t projection =
        summary->wants_projection && !scalar ? add_projection(set, &summary->projection) : 0;
    add_row(set, (row){.table = scalar ? SCALAR : TENSOR,
                       .series = ids->of_variant[variant],
                       .step = c->step,
                       .hash = (int64_t)summary->hash,
                       .nonfinite = summary->nonfinite,
                       .first = scalar ? summary->value : summary->l2,
                       .projection = projection});
}

static void add_error(rsi_series_set *set, series_ids *ids, const rsi_comparison *c, int pair)
{
    const rsi_distance *error = &c->between[pair];
    series *s = series_at(set, &ids->of_pair[pair],
                          (series){.variant = c->plan->variants[error->variant].name,
                                   .name = rsi_history_name(ids),
                                   .against = c->plan->variants[error->against].name});
    if (!s)
        return;
    add_row(set, (row){ERROR, ids->of_pair[pair], c->step, .first = error->max_abs,
                       .second = error->rel_l2});
    if (!isnan(c->shares[pair]))
        add_row(set, (row){SHARE, ids->of_pair[pair], c->step, .first = c->shares[pair]});
    bool first_nan = isnan(error->rel_l2) && !isnan(s->rel_l2);
    if (s->steps++ == 0 || error->rel_l2 > s->rel_l2 || first_nan) {
        s->worst_step = c->step;
        s->max_abs = error->max_abs;
        s->rel_l2 = error->rel_l2;
    }
    s->share = fmax(s->share, c->shares[pair]);
    s->abs_sum += error->max_abs;
}

void rsi_series_add(rsi_series_set *set, const rsi_comparison *c)
{
    series_ids *ids = rsi_history_of(&set->ids, c->tensor->name);
    if (!ids) {
        rsi_out_of_memory(set->db->problem);
        return;
    }
    for (int v = 0; v < c->plan->variant_count; v++)
        if (rsi_readable(&c->tensor->in[v]) && rsi_is_stored(&c->plan->variants[v]))
            add_value(set, ids, c, v);
    for (int p = 0; p < c->pairs->count; p++)
        if (c->between[p].measured && c->pairs->at[p].stored)
            add_error(set, ids, c, p);
}

void rsi_series_set_mean_bound(rsi_series_set *set, const char *name, int pair, double bound)
{
    const series_ids *ids = rsi_history_find(&set->ids, name);
    if (!ids || !ids->of_pair[pair])
        return;
    series *s = &set->all[ids->of_pair[pair] - 1];
    s->mean_bound = bound;
    s->changed = true;
}

bool rsi_series_is_full(const rsi_series_set *set)
{
    return set->row_count >= ROWS_IN_A_BATCH;
}

static sqlite3_stmt *prepared(rsi_series_set *set, statement which)
{
    return rsi_db_prepared(set->db, &set->prepared[which], statements[which]);
}

static void insert_series(rsi_series_set *set, int64_t run, int64_t id)
{
    series *s = &set->all[id - 1];
    if (!s->inserted)
        rsi_db_rerun(set->db, prepared(set, SERIES), "iisssss", run, id, s->variant, s->name,
                     s->against, s->dtype,
                     s->against ? NULL : rsi_dims_text(s->dims, s->ndim).text);
    if (s->changed)
        rsi_db_rerun(set->db, prepared(set, TOTALS), "iiidddddi", run, id, s->worst_step,
                     s->max_abs, s->rel_l2, s->share, s->abs_sum / (double)s->steps, s->mean_bound,
                     (int64_t)s->hash);
    s->inserted = true;
    s->changed = false;
}

static void insert_projection(rsi_series_set *set, int64_t run, const row *r)
{
    const rsi_projection *projection = &set->projections[r->projection - 1];
    rsi_db_rerun(set->db, prepared(set, PROJECTION), "iiib", run, r->series, r->step,
                 (rsi_blob){projection, rsi_projection_bytes(projection)});
}

void rsi_series_insert(rsi_series_set *set, int64_t run)
{
    for (int64_t id = 1; id <= set->series_count; id++)
        insert_series(set, run, id);
    for (int64_t i = 0; i < set->row_count; i++) {
        const row *r = &set->rows[i];
        sqlite3_stmt *insert = prepared(set, r->table);
        if (r->table == TENSOR)
            rsi_db_rerun(set->db, insert, "iiiidi", run, r->series, r->step, r->hash, r->first,
                         r->nonfinite);
        else
            rsi_db_rerun(set->db, insert, r->table == ERROR ? "iiidd" : "iiid", run, r->series,
                         r->step, r->first, r->second);
        if (r->projection)
            insert_projection(set, run, r);
    }
    set->row_count = set->projection_count = 0;
}
