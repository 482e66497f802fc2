#include "save.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "arithmetic.h"
#include "files.h"
#include "json_rows.h"
#include "named_tensor.h"
#include "safetensors.h"

typedef struct {
    rsi_stored *entries;
    int64_t count;
    FILE *out;
    int variant;
    /* Set for a checkpoint. That keeps scalars as they are, and is no use unless all is sound. */
    rsi_problem *strict;
    const char *path;
} saving;

/* NULL unless the variant asked to record it. A run's scalars come from the database instead. */
static rsi_assembly *saved_part(const saving *s, rsi_named_tensor *tensor)
{
    rsi_assembly *assembly = &tensor->in[s->variant];
    bool saved = rsi_readable(assembly) && (assembly->whole.ndim > 0 || s->strict) &&
                 assembly->spans[0].record->origin == RSI_RECORDED;
    return saved ? assembly : NULL;
}

static bool list_tensor(void *arg, rsi_named_tensor *tensor)
{
    saving *s = arg;
    const rsi_assembly *assembly = saved_part(s, tensor);
    if (!assembly)
        return true;
    rsi_stored *entry = &s->entries[s->count++];
    entry->name = tensor->name;
    entry->dtype = assembly->recorded;
    entry->shape.ndim = assembly->whole.ndim;
    memcpy(entry->shape.dims, assembly->whole.global, sizeof entry->shape.dims);
    entry->bytes = assembly->whole.count * rs_dtype_size(entry->dtype);
    return true;
}

static bool write_tensor(void *arg, rsi_named_tensor *tensor)
{
    const saving *s = arg;
    rsi_assembly *assembly = saved_part(s, tensor);
    double converted[RSI_WINDOW];
    for (int64_t first = 0; assembly && first < assembly->whole.count; first += RSI_WINDOW) {
        int64_t count = rsi_min(RSI_WINDOW, assembly->whole.count - first);
        rs_convert(converted, assembly->recorded, rsi_assembly_read(assembly, first, count),
                   assembly->dtype, count);
        fwrite(converted, (size_t)rs_dtype_size(assembly->recorded), (size_t)count, s->out);
    }
    if (s->strict && tensor->in[s->variant].fault)
        rsi_reject(s->strict, "cannot write %s: the ranks do not agree on %s: %s", s->path,
                   tensor->name, tensor->in[s->variant].complaint);
    return true;
}

/* Transformers wants a format named in the metadata. */
static bool write_header(const saving *s, json_t *metadata, rsi_problem *problem)
{
    if (json_object_set_new(metadata, "format", json_string("pt")) != 0)
        return rsi_out_of_memory(problem);
    return rsi_safetensors_write_header(s->out, s->entries, s->count, metadata, problem);
}

void rsi_save_checkpoint(const char *path, const rsi_run_plan *plan, rsi_step_records *records,
                         json_t *metadata, rsi_problem *problem)
{
    saving s = {calloc((size_t)records->count + 1, sizeof(rsi_stored)), .variant = plan->subject,
                .strict = problem, .path = path};
    if (!s.entries || !rsi_visit_named_tensors(records, plan->variant_count, list_tensor, &s))
        rsi_out_of_memory(problem);
    rsi_output file;
    if (rsi_output_open(&file, path, problem)) {
        s.out = file.out;
        if (write_header(&s, metadata, problem) &&
            !rsi_visit_named_tensors(records, plan->variant_count, write_tensor, &s))
            rsi_out_of_memory(problem);
        /* Or a power cut after the rename could leave neither the old file nor the new. */
        if (*file.temporary && (fflush(file.out) != 0 || fsync(fileno(file.out)) != 0))
            rsi_file_problem(problem, "write", path);
    }
    rsi_output_close(&file, problem);
    free(s.entries);
}

/* A step without a value is NaN. A run without steps has its set-up's value. */
static void write_scalar(rsi_db *db, FILE *out, int64_t run, int64_t series, int64_t steps)
{
    int64_t next = steps ? 1 : 0;
    double missing = NAN;
    sqlite3_stmt *row =
        rsi_db_query(db,
                     "SELECT step, value FROM stored_scalar WHERE run = ? AND series = ?"
                     " AND step >= ? AND value IS NOT NULL ORDER BY step",
                     "iii", run, series, next);
    for (; rsi_db_next(db, row); next++) {
        for (; next < sqlite3_column_int64(row, 0); next++)
            fwrite(&missing, sizeof missing, 1, out);
        double value = sqlite3_column_double(row, 1);
        fwrite(&value, sizeof value, 1, out);
    }
    for (; next <= steps; next++)
        fwrite(&missing, sizeof missing, 1, out);
}

void rsi_save_records(const char *path, const rsi_run_plan *plan, rsi_step_records *records,
                      rsi_db *db, int64_t run)
{
    int64_t steps = rsi_db_integer(db, "SELECT steps FROM runs WHERE id = ?", "i", run);
    json_t *scalars = rsi_json_rows(
        db,
        rsi_db_query(db,
                     "SELECT id, name FROM stored_series WHERE run = ? AND variant = ?"
                     " AND shape = '[]' ORDER BY id",
                     "is", run, plan->variants[plan->subject].name),
        true);
    saving s = {calloc((size_t)records->count + json_array_size(scalars) + 1, sizeof(rsi_stored)),
                .variant = plan->subject};
    size_t i;
    json_t *scalar;
    if (s.entries) {
        json_array_foreach (scalars, i, scalar)
            s.entries[s.count++] =
                (rsi_stored){json_string_value(json_array_get(scalar, 1)),
                             RS_F64,
                             {1, {rsi_max(steps, 1)}},
                             .bytes = rsi_max(steps, 1) * (int64_t)sizeof(double)};
    }
    if (!s.entries || !rsi_visit_named_tensors(records, plan->variant_count, list_tensor, &s))
        rsi_out_of_memory(db->problem);

    rsi_output file;
    json_t *metadata = json_object();
    s.out = rsi_output_open(&file, path, db->problem) ? file.out : NULL;
    if (s.out && write_header(&s, metadata, db->problem)) {
        json_array_foreach (scalars, i, scalar)
            write_scalar(db, file.out, run, json_integer_value(json_array_get(scalar, 0)), steps);
        if (!rsi_visit_named_tensors(records, plan->variant_count, write_tensor, &s))
            rsi_out_of_memory(db->problem);
    }
    rsi_output_close(&file, db->problem);
    json_decref(metadata);
    json_decref(scalars);
    free(s.entries);
}
