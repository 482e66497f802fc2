#include "assembly.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "arithmetic.h"
#include "vectorize.h"

static int by_term_then_place(const void *left, const void *right)
{
    const rsi_span *a = left, *b = right;
    if (a->record->region.term != b->record->region.term)
        return a->record->region.term - b->record->region.term;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    if (a->record->rank != b->record->rank)
        return a->record->rank - b->record->rank;
    return (a->record->order > b->record->order) - (a->record->order < b->record->order);
}

static rsi_phrase record_text(const rsi_record *record)
{
    const rsi_region *region = &record->region;
    rsi_phrase text = rsi_format("%s %s", rs_dtype_name(record->dtype),
                                 rsi_dims_text(region->global, region->ndim).text);
    if (region->terms == RSI_OPEN_TERMS)
        rsi_append(text.text, sizeof text.text, ", a term of a %s", rsi_op_name(region->op));
    if (region->terms > 1)
        rsi_append(text.text, sizeof text.text, ", a %s of %d terms", rsi_op_name(region->op),
                   region->terms);
    return text;
}

bool rsi_same_whole(const rsi_region *a, const rsi_region *b)
{
    return a->ndim == b->ndim &&
           memcmp(a->global, b->global, (size_t)a->ndim * sizeof(int64_t)) == 0;
}

static bool belong_together(const rsi_record *a, const rsi_record *b)
{
    const rsi_region *left = &a->region, *right = &b->region;
    return a->dtype == b->dtype && rsi_same_whole(left, right) && left->terms == right->terms &&
           (left->terms == 1 || left->op == right->op);
}

void rsi_assembly_begin(rsi_assembly *assembly, rsi_span *spans, int count, rsi_window *window)
{
    const rsi_record *first = spans[0].record;
    *assembly = (rsi_assembly){.spans = spans,
                               .count = count,
                               .whole = rsi_whole_region(first->region.global, first->region.ndim),
                               .recorded = first->dtype,
                               .dtype = first->region.terms > 1 ? RS_F64 : first->dtype,
                               .window = window};
    for (int i = 0; i < count; i++) {
        const rsi_record *record = spans[i].record;
        if (!belong_together(first, record)) {
            assembly->fault = RSI_INCONSISTENT;
            snprintf(assembly->complaint, sizeof assembly->complaint,
                     "rank %d records it as %s, and rank %d as %s; does it need a placement?",
                     first->rank, record_text(first).text, record->rank, record_text(record).text);
            return;
        }
        bool empty = record->region.count == 0;
        spans[i].begin = empty ? 0 : rsi_segment_at(&record->region, 0).global;
        spans[i].end =
            empty ? 0 : rsi_segment_at(&record->region, record->region.count - 1).global + 1;
    }
    qsort(spans, (size_t)count, sizeof *spans, by_term_then_place);
}

bool rsi_readable(const rsi_assembly *assembly)
{
    return assembly->count > 0 && assembly->fault != RSI_INCONSISTENT;
}

static const char *element_of(const rsi_record *record, int64_t local)
{
    return (const char *)record->data + local * rs_dtype_size(record->dtype);
}

static double value_of(const rsi_record *record, const void *element)
{
    double value;
    rs_convert(&value, RS_F64, element, record->dtype, 1);
    return value;
}

static rsi_phrase element_text(const rsi_assembly *assembly, int64_t global)
{
    if (assembly->whole.ndim == 0)
        return rsi_format("it");
    return rsi_format("element %s", rsi_index_text(&assembly->whole, global).text);
}

/* The record's copy of a global element, or NULL. */
static const char *copy_in(const rsi_record *record, int64_t global)
{
    int64_t local = rsi_elements_before(&record->region, global);
    bool held =
        local < record->region.count && rsi_segment_at(&record->region, local).global == global;
    return held ? element_of(record, local) : NULL;
}

static void note_drift(rsi_assembly *assembly, const rsi_record *record, int64_t global)
{
    const rsi_record *first = NULL;
    const char *first_copy = NULL;
    for (int i = 0; !first_copy; i++) {
        first = assembly->spans[i].record;
        first_copy = first->region.term == record->region.term ? copy_in(first, global) : NULL;
    }
    double one = value_of(first, first_copy), other = value_of(record, copy_in(record, global));
    int digits = fabs(one - other) > 1e-4 * fabs(one) ? 6 : record->dtype == RS_F64 ? 17 : 9;
    assembly->fault = RSI_DRIFT;
    snprintf(assembly->complaint, sizeof assembly->complaint,
             "%s is %.*g on rank %d and %.*g %s %d", element_text(assembly, global).text, digits,
             one, first->rank, digits, other,
             first->rank == record->rank ? "in a second record of rank" : "on rank", record->rank);
}

/* Lays a segment into the window, where `at` is its first place. */
static void lay_segment(rsi_assembly *assembly, const rsi_record *record, rsi_segment segment,
                        char *window, int64_t at)
{
    size_t width = (size_t)rs_dtype_size(record->dtype), count = (size_t)segment.count;
    const char *from = element_of(record, segment.local);
    char *to = window + (size_t)at * width;
    bool *covered = assembly->window->covered + at;
    rsi_prefetch(from + rsi_max(RSI_AHEAD_BYTES, (int64_t)(count * width)),
                 rsi_min(RSI_AHEAD_BYTES, (int64_t)(count * width)));
    if (!memchr(covered, true, count)) {
        memcpy(to, from, count * width);
    } else if (memchr(covered, false, count) ||
               (!assembly->fault && memcmp(to, from, count * width) != 0)) {
        for (size_t i = 0; i < count; i++, to += width, from += width) {
            if (!covered[i])
                memcpy(to, from, width);
            else if (!assembly->fault && memcmp(to, from, width) != 0 &&
                     !(isnan(value_of(record, to)) && isnan(value_of(record, from))))
                note_drift(assembly, record, segment.global + (int64_t)i);
        }
    }
    memset(covered, true, count);
}

static void fill_gaps(rsi_assembly *assembly, char *window, int term, int64_t first, int64_t count)
{
    const bool *covered = assembly->window->covered, *gap = memchr(covered, false, (size_t)count);
    if (!gap)
        return;
    int64_t width = rs_dtype_size(assembly->recorded);
    for (int64_t i = 0; i < count; i++)
        if (!covered[i])
            memset(window + i * width, 0, (size_t)width);
    if (assembly->fault)
        return;
    assembly->fault = RSI_GAP;
    snprintf(assembly->complaint, sizeof assembly->complaint, "no rank recorded %s%s",
             assembly->spans[0].record->region.terms > 1 ? rsi_format("term %d of ", term).text
                                                         : "",
             element_text(assembly, first + (gap - covered)).text);
}

/* Assembles one term from the spans that start at `next`, and returns the next term's first. */
static int lay_term(rsi_assembly *assembly, int next, int term, char *window, int64_t first,
                    int64_t count)
{
    memset(assembly->window->covered, false, (size_t)count);
    bool only_term = assembly->spans[0].record->region.terms == 1;
    for (; next < assembly->count && assembly->spans[next].record->region.term == term; next++) {
        const rsi_span *span = &assembly->spans[next];
        if (span->begin >= first + count && only_term)
            break;
        if (span->begin >= first + count || span->end <= first)
            continue;
        const rsi_region *region = &span->record->region;
        int64_t end = rsi_elements_before(region, first + count);
        for (int64_t local = rsi_elements_before(region, first); local < end;) {
            rsi_segment segment = rsi_segment_at(region, local);
            segment.count = rsi_min(segment.count, end - local);
            lay_segment(assembly, span->record, segment, window, segment.global - first);
            local += segment.count;
        }
    }
    fill_gaps(assembly, window, term, first, count);
    return next;
}

/* Whether this span has the window in one piece, and no other has any of it. */
static bool holds_alone(const rsi_assembly *assembly, int index, int64_t first, int64_t count)
{
    const rsi_span *span = &assembly->spans[index];
    return index < assembly->count && span->begin <= first && span->end >= first + count &&
           span->end - span->begin == span->record->region.count &&
           (index + 1 == assembly->count || span[1].begin >= first + count);
}

static double combine(double total, double term, rs_op op)
{
    switch (op) {
    case RS_PRODUCT: return total * term;
    case RS_MIN: return term < total || isnan(term) ? term : total;
    case RS_MAX: return term > total || isnan(term) ? term : total;
    default: return total + term;
    }
}

/* The mean of equal values is that value, with no rounding. */
static const void *read_open_terms(rsi_assembly *assembly, int64_t first, int64_t count)
{
    double total[RSI_WINDOW], term[RSI_WINDOW], *leading = assembly->window->term;
    bool *all_equal = assembly->window->covered;
    rs_convert(leading, RS_F64, element_of(assembly->spans[0].record, first), assembly->dtype,
               count);
    memcpy(total, leading, (size_t)count * sizeof *total);
    memset(all_equal, true, (size_t)count);
    for (int t = 1; t < assembly->count; t++) {
        rs_convert(term, RS_F64, element_of(assembly->spans[t].record, first), assembly->dtype,
                   count);
        for (int64_t i = 0; i < count; i++) {
            total[i] += term[i];
            all_equal[i] &= term[i] == leading[i];
        }
    }
    for (int64_t i = 0; assembly->spans[0].record->region.op == RS_AVG && i < count; i++)
        total[i] = all_equal[i] ? leading[i] : total[i] / assembly->count;
    rs_convert(assembly->window->values, assembly->dtype, total, RS_F64, count);
    return assembly->window->values;
}

const void *rsi_assembly_read(rsi_assembly *assembly, int64_t first, int64_t count)
{
    double *values = assembly->window->values;
    const rsi_region *region = &assembly->spans[0].record->region;
    if (region->terms == RSI_OPEN_TERMS)
        return read_open_terms(assembly, first, count);
    if (region->terms == 1) {
        int next = first == 0 ? 0 : assembly->next_span;
        while (next < assembly->count && assembly->spans[next].end <= first)
            next++;
        assembly->next_span = next;
        if (holds_alone(assembly, next, first, count))
            return element_of(assembly->spans[next].record, first - assembly->spans[next].begin);
        lay_term(assembly, next, 0, (char *)values, first, count);
        return values;
    }
    for (int term = 0, next = 0; term < region->terms; term++) {
        double wide[RSI_WINDOW];
        next = lay_term(assembly, next, term, (char *)assembly->window->term, first, count);
        rs_convert(wide, RS_F64, assembly->window->term, assembly->recorded, count);
        for (int64_t i = 0; i < count; i++)
            values[i] = term == 0 ? wide[i] : combine(values[i], wide[i], region->op);
    }
    for (int64_t i = 0; region->op == RS_AVG && i < count; i++)
        values[i] /= region->terms;
    return values;
}

const void *rsi_assembly_read_into(rsi_assembly *assembly, rsi_window *window, int64_t first,
                                   int64_t count)
{
    rsi_window *own = assembly->window;
    assembly->window = window;
    const void *values = rsi_assembly_read(assembly, first, count);
    assembly->window = own;
    return values;
}

void rsi_widen(double *to, const void *from, rs_dtype dtype, int64_t count)
{
    enum { PIECE = 256 };
    int64_t size = rs_dtype_size(dtype);
    for (int64_t at = 0; at < count; at += PIECE) {
        const char *piece = (const char *)from + at * size;
        rsi_prefetch(piece + RSI_AHEAD_BYTES, PIECE * size);
        rs_convert(to + at, RS_F64, piece, dtype, rsi_min(PIECE, count - at));
    }
}

const double *rsi_assembly_read_f64(rsi_assembly *assembly, int64_t first, int64_t count,
                                    double *buffer)
{
    const void *values = rsi_assembly_read(assembly, first, count);
    if (assembly->dtype == RS_F64)
        return values;
    rsi_widen(buffer, values, assembly->dtype, count);
    return buffer;
}

void rsi_assembly_gather(rsi_assembly *assembly, double *values)
{
    for (int64_t first = 0; first < assembly->whole.count; first += RSI_WINDOW) {
        int64_t count = rsi_min(RSI_WINDOW, assembly->whole.count - first);
        rs_convert(values + first, RS_F64, rsi_assembly_read(assembly, first, count),
                   assembly->dtype, count);
    }
}

bool rsi_read_both(rsi_reading_pair *two)
{
    two->first += two->count;
    two->count = rsi_min(RSI_WINDOW, two->found->whole.count - two->first);
    if (two->count == 0)
        return false;
    two->a = rsi_assembly_read_f64(two->found, two->first, two->count, two->buffers[0]);
    two->b = rsi_assembly_read_f64(two->expected, two->first, two->count, two->buffers[1]);
    return true;
}
