#include "named_tensor.h"

#include <stdlib.h>
#include <string.h>

#include "arithmetic.h"

/* The records of one name. */
typedef struct rsi_name_group {
    const rsi_record **records;
    int count;
    const rsi_record *earliest;
} name_group;

static int phase_of(const rsi_record *record)
{
    return record->origin == RSI_AT_UPDATE ? (int)record->kind : 0;
}

static int by_tensor(const rsi_record *a, const rsi_record *b)
{
    return phase_of(a) != phase_of(b) ? phase_of(a) - phase_of(b) : strcmp(a->name, b->name);
}

static int by_name_then_variant(const void *left, const void *right)
{
    const rsi_record *a = *(const rsi_record *const *)left, *b = *(const rsi_record *const *)right;
    int names = by_tensor(a, b);
    if (names || a->variant != b->variant)
        return names ? names : a->variant - b->variant;
    if (a->origin != b->origin)
        return (int)a->origin - (int)b->origin;
    return a->rank != b->rank ? a->rank - b->rank : (a->order > b->order) - (a->order < b->order);
}

static int by_execution_order(const void *left, const void *right)
{
    const rsi_record *a = ((const name_group *)left)->earliest,
                     *b = ((const name_group *)right)->earliest;
    if (phase_of(a) != phase_of(b))
        return phase_of(a) - phase_of(b);
    if (a->variant != b->variant)
        return a->variant - b->variant;
    if (a->order != b->order)
        return a->order < b->order ? -1 : 1;
    return strcmp(a->name, b->name);
}

/* Returns the number of groups. */
static int64_t group_by_name(const rsi_record **records, int64_t count, name_group *groups)
{
    int64_t made = 0;
    if (count > 1)
        qsort(records, (size_t)count, sizeof(const rsi_record *), by_name_then_variant);
    for (int64_t i = 0; i < count; i++) {
        if (i == 0 || by_tensor(records[i], records[i - 1]) != 0)
            groups[made++] = (name_group){&records[i], 0, records[i]};
        name_group *last = &groups[made - 1];
        last->count++;
        if (records[i]->variant == last->earliest->variant &&
            records[i]->order < last->earliest->order)
            last->earliest = records[i];
    }
    qsort(groups, (size_t)made, sizeof *groups, by_execution_order);
    return made;
}

/* Begins a variant's assembly from its most deliberate records: what the user asked for replaces an
 * automatic record of the same name. Returns how many spans it took. */
static int assemble(rsi_assembly *assembly, const name_group *group, int variant, rsi_span *spans,
                    rsi_window *window)
{
    int count = 0;
    for (int i = 0; i < group->count; i++)
        if (group->records[i]->variant == variant &&
            (count == 0 || group->records[i]->origin == spans[0].record->origin))
            spans[count++].record = group->records[i];
    *assembly = (rsi_assembly){0};
    if (count > 0)
        rsi_assembly_begin(assembly, spans, count, window);
    return count;
}

static void describe(rsi_named_tensor *tensor, const name_group *group)
{
    tensor->name = group->earliest->name;
    tensor->kind = RSI_OTHER;
    tensor->origin = group->earliest->origin;
    for (int i = 0; i < group->count; i++) {
        tensor->kind = (rsi_record_kind)rsi_max(tensor->kind, group->records[i]->kind);
        tensor->origin = (rsi_origin)rsi_min(tensor->origin, group->records[i]->origin);
    }
}

bool rsi_list_names(rsi_names *names, rsi_step_records *records, int variant_count)
{
    *names = (rsi_names){.variant_count = variant_count, .records = records->at};
    if (records->count == 0)
        return true;
    names->groups = malloc((size_t)records->count * sizeof *names->groups);
    names->spans = malloc((size_t)records->count * sizeof *names->spans);
    names->windows = malloc((size_t)variant_count * sizeof *names->windows);
    if (!names->groups || !names->spans || !names->windows)
        return false;
    names->count = group_by_name(records->at, records->count, names->groups);
    return true;
}

void rsi_names_free(rsi_names *names)
{
    free(names->windows);
    free(names->spans);
    free(names->groups);
}

void rsi_tensor_named(const rsi_names *names, int64_t index, rsi_named_tensor *tensor)
{
    const name_group *group = &names->groups[index];
    rsi_span *spans = names->spans + (group->records - names->records);
    describe(tensor, group);
    tensor->variant_count = names->variant_count;
    for (int v = 0; v < names->variant_count; v++)
        spans += assemble(&tensor->in[v], group, v, spans, &names->windows[v]);
}

bool rsi_visit_named_tensors(rsi_step_records *records, int variant_count,
                             rsi_tensor_visitor *visit, void *arg)
{
    rsi_names names;
    rsi_named_tensor tensor = {0};
    bool fine = rsi_list_names(&names, records, variant_count);
    for (int64_t i = 0; i < names.count && fine; i++) {
        rsi_tensor_named(&names, i, &tensor);
        fine = visit(arg, &tensor);
    }
    rsi_names_free(&names);
    return fine;
}
