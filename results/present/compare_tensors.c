#include "compare_tensors.h"

#include <math.h>
#include <string.h>

#include "projection.h"

enum { MOST_LISTED = 10 };

/* From the best to the worst. */
typedef enum {
    WITHIN,
    NOISE,
    UNMEASURED,
    TOO_NEAR, /* the first that fails */
    BEYOND,
    NONFINITE,
    RESHAPED,
    ONLY_IN_B,
    ONLY_IN_A,
} standing;

static const char *const STANDINGS[] = {
    [WITHIN] = "within",        [NOISE] = "noise",         [UNMEASURED] = "format 1",
    [TOO_NEAR] = "too near",    [BEYOND] = "beyond",       [NONFINITE] = "not finite",
    [RESHAPED] = "other shape", [ONLY_IN_B] = "only in b", [ONLY_IN_A] = "only in a",
};

typedef struct {
    standing standing;
    int64_t step;
    rsi_projection_gap gap; /* NaN if there is none */
} reading;

/* ---- One run's rows of a name ---- */

static const char ROWS[] =
    "SELECT step, 1, value, 0, 0, NULL FROM stored_scalar WHERE run = ?1 AND series = ?2"
    " UNION ALL SELECT step, 0, l2, hash, nonfinite, projection FROM stored_tensor"
    " LEFT JOIN stored_projection USING (run, series, step) WHERE run = ?1 AND series = ?2"
    " ORDER BY 1";

static const int64_t PAST_THE_END = INT64_MAX;

typedef struct {
    sqlite3_stmt *rows;
    int64_t step, hash, nonfinite;
    bool scalar, projected;
    double value; /* of a scalar, or the norm of a tensor */
    rsi_projection projection;
} cursor;

static void advance(rsi_db *db, cursor *at)
{
    enum { STEP, SCALAR, VALUE, HASH, NONFINITE_COUNT, PROJECTION };
    sqlite3_stmt *row = at->rows;
    if (!rsi_db_next(db, row)) {
        *at = (cursor){.step = PAST_THE_END};
        return;
    }
    bool is_nan = sqlite3_column_type(row, VALUE) == SQLITE_NULL;
    *at = (cursor){.rows = row,
                   .step = sqlite3_column_int64(row, STEP),
                   .hash = sqlite3_column_int64(row, HASH),
                   .nonfinite = sqlite3_column_int64(row, NONFINITE_COUNT),
                   .scalar = sqlite3_column_int(row, SCALAR),
                   .projected = sqlite3_column_type(row, PROJECTION) != SQLITE_NULL,
                   .value = is_nan ? NAN : sqlite3_column_double(row, VALUE)};
    const void *bytes = sqlite3_column_blob(row, PROJECTION);
    size_t size = (size_t)sqlite3_column_bytes(row, PROJECTION);
    if (!at->projected || rsi_projection_load(&at->projection, bytes, size))
        return;
    if (sqlite3_errcode(db->handle) == SQLITE_NOMEM)
        rsi_out_of_memory(db->problem);
    else
        rsi_reject(db->problem, "%s is damaged: a tensor's projection is malformed", db->path);
}

/* ---- Tensors that are zero in exact arithmetic ---- */

/* The distance between two roundings of zero means nothing. But a small tensor may be real, and an
 * unsteady one may be a bug, so it takes all of these: the run passed; its own variants of one
 * dtype are a tenth apart there; and the tensor is tiny beside the largest of its step. */
static const char IS_NOISE[] =
    "SELECT (SELECT verdict = 'pass' FROM stored_run WHERE id = ?1)"
    " AND EXISTS (SELECT 1 FROM stored_series s"
    "  CROSS JOIN stored_series d ON d.run = ?1 AND d.name = s.name"
    "   AND s.variant IN (d.variant, d.against)"
    "  CROSS JOIN stored_error e ON e.run = ?1 AND e.series = d.id AND e.step = ?3"
    "  CROSS JOIN stored_series o ON o.run = ?1 AND o.name = s.name AND o.dtype = s.dtype"
    "   AND o.variant = iif(s.variant = d.variant, d.against, d.variant)"
    "  WHERE s.run = ?1 AND s.id = ?2 AND e.rel_l2 >= 0.1)"
    " AND ?4 <= 1e-4 * (SELECT max(l2) FROM tensors WHERE run = ?1 AND step = ?3)";

/* One run's word is enough, unless the other's tensor has outgrown that noise. */
static bool is_noise(const rsi_tensor_gate *gate, const rsi_matched_name *name, const cursor at[2])
{
    double size = fmax(fabs(at[0].value), fabs(at[1].value));
    for (int side = 0; side < 2; side++)
        if (size <= 10 * fabs(at[side].value) &&
            rsi_db_integer(gate->db, IS_NOISE, "iiid", rsi_integer_in(gate->facts[side], "run"),
                           name->series[side], at[side].step, size))
            return true;
    return false;
}

/* ---- One step ---- */

static reading without_gap(standing found, int64_t step)
{
    return (reading){found, step, {NAN, NAN}};
}

static reading with_gap(const rsi_tensor_gate *gate, int64_t step, rsi_projection_gap gap)
{
    if (gap.at_most <= gate->tolerance)
        return (reading){WITHIN, step, gap};
    return (reading){gap.estimate <= gate->tolerance ? TOO_NEAR : BEYOND, step, gap};
}

static reading read_scalars(const rsi_tensor_gate *gate, int64_t step, double a, double b)
{
    if (a == b || (isnan(a) && isnan(b)))
        return (reading){WITHIN, step};
    if (!isfinite(a) || !isfinite(b))
        return without_gap(NONFINITE, step);
    double gap = fabs(a - b) / fmax(fabs(a), fabs(b));
    return with_gap(gate, step, (rsi_projection_gap){gap, gap});
}

static reading read_shared_step(rsi_tensor_gate *gate, const cursor *a, const cursor *b)
{
    if (a->scalar != b->scalar)
        return without_gap(RESHAPED, a->step);
    if (a->scalar)
        return read_scalars(gate, a->step, a->value, b->value);
    bool projected = a->projected && b->projected;
    if (projected && a->projection.form != b->projection.form)
        return without_gap(a->nonfinite || b->nonfinite ? NONFINITE : RESHAPED, a->step);
    if (a->hash == b->hash)
        return (reading){WITHIN, a->step};
    if (projected)
        return with_gap(
            gate, a->step,
            rsi_projection_distance(&a->projection, a->value, &b->projection, b->value));
    gate->lacks_projections[0] |= !a->projected;
    gate->lacks_projections[1] |= !b->projected;
    return without_gap(UNMEASURED, a->step);
}

static int64_t check_interval(const json_t *facts)
{
    return rsi_integer_in(json_object_get(facts, "options"), "check-every");
}

void rsi_gate_begin(rsi_tensor_gate *gate)
{
    for (int side = 0; side < 2; side++)
        if (*rsi_text_in(json_object_get(gate->facts[side], "options"), "restore"))
            gate->first_steps[side] = rsi_db_integer(
                gate->db,
                "SELECT min(step) FROM (SELECT step FROM stored_scalar WHERE run = ?1"
                " UNION ALL SELECT step FROM stored_tensor WHERE run = ?1) WHERE step > 0",
                "i", rsi_integer_in(gate->facts[side], "run"));
}

/* Whether the run that lacks this row had not begun, had ended, or was told not to look. */
static bool had_no_chance(const rsi_tensor_gate *gate, int side, const cursor *row)
{
    const json_t *lacking = gate->facts[side], *having = gate->facts[!side];
    if (row->step < gate->first_steps[side])
        return true;
    int64_t last = rsi_integer_in(lacking, "steps"), every = check_interval(lacking);
    if (row->step > last && rsi_integer_in(having, "steps") > last)
        return true;
    bool checked =
        row->scalar || row->step == 0 || row->step == last || (every > 0 && row->step % every == 0);
    return !checked && every != check_interval(having);
}

/* ---- One name ---- */

static bool is_worse(reading found, reading than)
{
    if (found.standing != than.standing)
        return found.standing > than.standing;
    return found.gap.estimate > than.gap.estimate;
}

static reading read_worst_step(rsi_tensor_gate *gate, const rsi_matched_name *name)
{
    cursor at[2];
    for (int side = 0; side < 2; side++) {
        at[side].rows = rsi_db_query(gate->db, ROWS, "ii", rsi_integer_in(gate->facts[side], "run"),
                                     name->series[side]);
        advance(gate->db, &at[side]);
    }
    reading worst = {WITHIN};
    reading first_row = without_gap(name->series[0] ? ONLY_IN_A : ONLY_IN_B,
                                    name->series[0] ? at[0].step : at[1].step);
    bool shared = false;
    while (at[0].step != PAST_THE_END || at[1].step != PAST_THE_END) {
        reading found = {WITHIN};
        if (at[0].step == at[1].step) {
            found = name->same_shape ? read_shared_step(gate, &at[0], &at[1])
                                     : without_gap(RESHAPED, at[0].step);
            bool too_far = found.standing == TOO_NEAR || found.standing == BEYOND;
            if (too_far && is_worse(found, worst) && is_noise(gate, name, at))
                found.standing = NOISE;
            shared = true;
            advance(gate->db, &at[0]);
            advance(gate->db, &at[1]);
        } else {
            int side = at[1].step < at[0].step;
            if (had_no_chance(gate, !side, &at[side]))
                gate->left_out++;
            else
                found = without_gap(side ? ONLY_IN_B : ONLY_IN_A, at[side].step);
            advance(gate->db, &at[side]);
        }
        worst = is_worse(found, worst) ? found : worst;
    }
    return shared ? worst : first_row;
}

static reading listed_reading(const json_t *entry)
{
    const json_t *distance = json_object_get(entry, "distance");
    reading listed = {.gap.estimate =
                          json_is_real(distance) ? json_real_value(distance) : INFINITY};
    while (listed.standing < ONLY_IN_A &&
           strcmp(STANDINGS[listed.standing], rsi_text_in(entry, "status")) != 0)
        listed.standing++;
    return listed;
}

static json_t *number_or_null(double value)
{
    return isnan(value) ? json_null() : rsi_json_number(value);
}

static void list_if_among_worst(rsi_tensor_gate *gate, const rsi_matched_name *name, reading found)
{
    size_t place = json_array_size(gate->worst);
    while (place > 0 && is_worse(found, listed_reading(json_array_get(gate->worst, place - 1))))
        place--;
    if (place == MOST_LISTED)
        return;
    json_t *entry = json_object();
    rsi_json_put(gate->db, entry, "tensor", rsi_json_text(name->name));
    rsi_json_put(gate->db, entry, "variant", rsi_json_text(name->variant));
    rsi_json_put(gate->db, entry, "step", json_integer(found.step));
    rsi_json_put(gate->db, entry, "distance", number_or_null(found.gap.estimate));
    rsi_json_put(gate->db, entry, "at_most", number_or_null(found.gap.at_most));
    rsi_json_put(gate->db, entry, "status", json_string(STANDINGS[found.standing]));
    if (json_array_insert_new(gate->worst, place, entry) != 0)
        rsi_out_of_memory(gate->db->problem);
    json_array_remove(gate->worst, MOST_LISTED);
}

void rsi_gate_name(rsi_tensor_gate *gate, const rsi_matched_name *name)
{
    *(name->scalar ? &gate->scalars : &gate->tensors) += 1;
    if (name->same_hash && name->same_shape)
        return;
    reading worst = read_worst_step(gate, name);
    gate->failed += worst.standing >= TOO_NEAR;
    gate->unmeasured += worst.standing == UNMEASURED;
    gate->noise += worst.standing == NOISE;
    if (worst.standing != WITHIN || worst.gap.estimate > 0)
        list_if_among_worst(gate, name, worst);
}

json_t *rsi_gate_json(const rsi_tensor_gate *gate)
{
    json_t *old_runs = json_array();
    for (int side = 0; side < 2; side++)
        if (gate->lacks_projections[side])
            rsi_json_add(gate->db, old_runs,
                         json_integer(rsi_integer_in(gate->facts[side], "run")));
    json_t *all =
        json_pack("{sI sI sI sI sI sI sO sO}", "tensors", (json_int_t)gate->tensors, "scalars",
                  (json_int_t)gate->scalars, "failed", (json_int_t)gate->failed, "noise",
                  (json_int_t)gate->noise, "unmeasured", (json_int_t)gate->unmeasured, "left_out",
                  (json_int_t)gate->left_out, "format_1_runs", old_runs, "worst", gate->worst);
    json_decref(old_runs);
    return all;
}
