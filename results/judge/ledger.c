#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "arithmetic.h"
#include "judges.h"

int rsi_pair_of(rsi_ledger *ledger, int variant, int against, bool stored)
{
    for (int i = 0; i < ledger->pair_count; i++)
        if (ledger->pairs[i].variant == variant && ledger->pairs[i].against == against)
            return i;
    if (ledger->pair_count == RSI_MAX_PAIRS)
        return -1;
    ledger->pairs[ledger->pair_count] = (rsi_pair){variant, against, stored};
    return ledger->pair_count++;
}

rsi_ledger *rsi_ledger_new(const rsi_terms *terms, rsi_writer *writer)
{
    rsi_ledger *ledger = calloc(1, sizeof *ledger);
    rsi_window *windows = malloc((size_t)terms->variant_count * sizeof *windows);
    if (!ledger || !windows) {
        free(ledger);
        free(windows);
        return NULL;
    }
    ledger->terms = terms;
    ledger->writer = writer;
    ledger->windows = windows;
    ledger->last_track = &ledger->tracks;
    (terms->verifying ? rsi_referee_plan : rsi_rules_plan)(ledger);
    return ledger;
}

void rsi_ledger_free(rsi_ledger *ledger)
{
    if (!ledger)
        return;
    for (rsi_track *track = ledger->tracks; track; track = track->next)
        free(track->unsure);
    tdestroy(ledger->track_tree, free);
    free(ledger->windows);
    free(ledger);
}

static int by_track_name(const void *left, const void *right)
{
    return strcmp(((const rsi_track *)left)->name, ((const rsi_track *)right)->name);
}

rsi_track *rsi_find_track(const rsi_ledger *ledger, const char *name)
{
    rsi_track key;
    key.name = name;
    rsi_track **known = tfind(&key, &ledger->track_tree, by_track_name);
    return known ? *known : NULL;
}

static rsi_track *track_of(rsi_ledger *ledger, const char *name)
{
    rsi_track *known = rsi_find_track(ledger, name);
    if (known)
        return known;
    size_t size = sizeof(rsi_track) + (size_t)ledger->pair_count * sizeof known->pairs[0];
    rsi_track *track = calloc(1, size + strlen(name) + 1);
    if (!track)
        return NULL;
    track->name = memcpy((char *)track + size, name, strlen(name) + 1);
    if (!tsearch(track, &ledger->track_tree, by_track_name)) {
        free(track);
        return NULL;
    }
    *ledger->last_track = track;
    ledger->last_track = &track->next;
    return track;
}

bool rsi_find_fault(const rsi_ledger *ledger, const rsi_sighting *sighting, int variant,
                    rsi_verdict *verdict)
{
    const rsi_summary *summary = &sighting->in[variant];
    const rsi_assembly *assembly = &summary->assembly;
    bool nonfinite = summary->nonfinite &&
                     fnmatch(ledger->terms->nonfinite_allowed, sighting->name, FNM_EXTMATCH) != 0;
    if (assembly->count == 0 || (!assembly->fault && !nonfinite))
        return false;

    *verdict = (rsi_verdict){.variant = variant, .step = sighting->step, .tensor = sighting->name};
    char *message = verdict->message;
    if (assembly->fault == RSI_DRIFT) {
        verdict->class = "drift";
        snprintf(message, sizeof verdict->message, "replica drift in %s: %s", sighting->name,
                 assembly->complaint);
    } else if (assembly->fault) {
        verdict->class = "gap";
        snprintf(message, sizeof verdict->message, "the pieces of %s do not make a whole: %s",
                 sighting->name, assembly->complaint);
    } else {
        verdict->class = "nan";
        snprintf(message, sizeof verdict->message,
                 "%s is NaN or infinite in %" PRId64 " of %" PRId64 " elements", sighting->name,
                 summary->nonfinite, assembly->whole.count);
    }
    return true;
}

void rsi_explain_unmatched(const rsi_ledger *ledger, const rsi_sighting *sighting,
                           const rsi_distance *pair, rsi_verdict *verdict)
{
    const rsi_assembly *a = &sighting->in[pair->variant].assembly,
                       *b = &sighting->in[pair->against].assembly;
    const char *a_name = ledger->terms->variants[pair->variant].name;
    const char *b_name = ledger->terms->variants[pair->against].name;
    *verdict = (rsi_verdict){"unmatched", "", pair->variant, sighting->step, sighting->name};
    if (!a->count || !b->count)
        snprintf(verdict->message, sizeof verdict->message, "%s is recorded by %s but not by %s",
                 sighting->name, a->count ? a_name : b_name, a->count ? b_name : a_name);
    else
        snprintf(verdict->message, sizeof verdict->message,
                 "%s is %s in %s but %s in %s; does it need a placement?", sighting->name,
                 rsi_dims_text(a->whole.global, a->whole.ndim).text, a_name,
                 rsi_dims_text(b->whole.global, b->whole.ndim).text, b_name);
}

void rsi_report_verdict(rsi_ledger *ledger, const rsi_verdict *verdict)
{
    const char *variant =
        verdict->variant < 0 ? NULL : ledger->terms->variants[verdict->variant].name;
    rsi_write_finding(ledger->writer, &(rsi_finding){verdict->class, verdict->message, variant,
                                                     verdict->step, verdict->tensor});
}

static void store_values(rsi_ledger *ledger, rsi_track *track, const rsi_sighting *sighting)
{
    for (int v = 0; v < sighting->variant_count; v++) {
        const rsi_summary *summary = &sighting->in[v];
        const rsi_variant_info *variant = &ledger->terms->variants[v];
        const rsi_region *whole = &summary->assembly.whole;
        if (!rsi_readable(summary) || variant->role > RSI_EXACT)
            continue;
        if (!track->series[v])
            track->series[v] = rsi_write_series(
                ledger->writer, &(rsi_series){variant->name, track->name, NULL,
                                              rs_dtype_name(summary->assembly.recorded),
                                              rsi_dims_text(whole->global, whole->ndim).text});
        if (whole->ndim == 0)
            rsi_write_scalar(ledger->writer, track->series[v], sighting->step, summary->value);
        else
            rsi_write_tensor(ledger->writer, track->series[v], sighting->step, summary->hash,
                             summary->l2, summary->nonfinite);
        uint64_t entry[] = {(uint64_t)sighting->step, (uint64_t)v, summary->hash,
                            XXH3_64bits(track->name, strlen(track->name))};
        ledger->digest = XXH3_64bits_withSeed(entry, sizeof entry, ledger->digest);
    }
}

static void store_errors(rsi_ledger *ledger, rsi_track *track, const rsi_sighting *sighting,
                         const double *shares)
{
    for (int p = 0; p < sighting->pair_count; p++) {
        const rsi_distance *pair = &sighting->between[p];
        if (!pair->measured || !ledger->pairs[p].stored)
            continue;
        const rsi_variant_info *variants = ledger->terms->variants;
        if (!track->pairs[p].series)
            track->pairs[p].series = rsi_write_series(
                ledger->writer, &(rsi_series){variants[pair->variant].name, track->name,
                                              variants[pair->against].name});
        track->pairs[p].steps++;
        track->pairs[p].error_sum += pair->max_abs;
        rsi_write_error(ledger->writer, track->pairs[p].series, sighting->step, pair->max_abs,
                        pair->rel_l2, shares[p]);
    }
}

/* The pieces of one name. */
typedef struct {
    const rsi_piece **pieces;
    int count;
    const rsi_piece *earliest;
} bundle;

static int by_name_then_variant(const void *left, const void *right)
{
    const rsi_piece *a = *(const rsi_piece *const *)left, *b = *(const rsi_piece *const *)right;
    int names = strcmp(a->name, b->name);
    if (names || a->variant != b->variant)
        return names ? names : a->variant - b->variant;
    if (a->origin != b->origin)
        return (int)a->origin - (int)b->origin;
    return a->rank != b->rank ? a->rank - b->rank : (a->order > b->order) - (a->order < b->order);
}

static int by_execution_order(const void *left, const void *right)
{
    const rsi_piece *a = ((const bundle *)left)->earliest, *b = ((const bundle *)right)->earliest;
    if (a->variant != b->variant)
        return a->variant - b->variant;
    if (a->order != b->order)
        return a->order < b->order ? -1 : 1;
    return strcmp(a->name, b->name);
}

static int64_t bundle_up(const rsi_piece **pieces, int64_t count, bundle *bundles)
{
    int64_t made = 0;
    if (count > 1)
        qsort(pieces, (size_t)count, sizeof(const rsi_piece *), by_name_then_variant);
    for (int64_t i = 0; i < count; i++) {
        if (i == 0 || strcmp(pieces[i]->name, pieces[i - 1]->name) != 0)
            bundles[made++] = (bundle){&pieces[i], 0, pieces[i]};
        bundle *last = &bundles[made - 1];
        last->count++;
        if (pieces[i]->variant == last->earliest->variant &&
            pieces[i]->order < last->earliest->order)
            last->earliest = pieces[i];
    }
    qsort(bundles, (size_t)made, sizeof *bundles, by_execution_order);
    return made;
}

/* Begins a variant's assembly from its most deliberate pieces: what the scenario asked for replaces
 * what was observed under the same name. Returns how many spans it took. */
static int assemble(rsi_assembly *assembly, const bundle *name, int variant, rsi_span *spans,
                    rsi_window *window)
{
    int count = 0;
    for (int i = 0; i < name->count; i++)
        if (name->pieces[i]->variant == variant &&
            (count == 0 || name->pieces[i]->origin == spans[0].piece->origin))
            spans[count++].piece = name->pieces[i];
    assembly->count = 0;
    if (count > 0)
        rsi_assembly_begin(assembly, spans, count, window);
    return count;
}

static bool judge_name(rsi_ledger *ledger, int64_t step, const bundle *name, rsi_span *spans)
{
    rsi_track *track = track_of(ledger, name->earliest->name);
    if (!track)
        return false;
    rsi_sighting *sighting = &ledger->sighting;
    sighting->name = track->name;
    sighting->step = step;
    sighting->origin = RSI_GLIMPSED;
    sighting->variant_count = ledger->terms->variant_count;
    sighting->pair_count = ledger->pair_count;
    for (int i = 0; i < name->count; i++)
        sighting->origin = (rsi_origin)rsi_min(sighting->origin, name->pieces[i]->origin);
    for (int v = 0; v < sighting->variant_count; v++) {
        sighting->in[v] = (rsi_summary){0};
        spans += assemble(&sighting->in[v].assembly, name, v, spans, &ledger->windows[v]);
    }
    for (int p = 0; p < ledger->pair_count; p++)
        sighting->between[p] =
            (rsi_distance){ledger->pairs[p].variant, ledger->pairs[p].against, true};

    if (!ledger->terms->verifying)
        rsi_rules_ask(ledger, sighting);
    if (!rsi_measure(sighting))
        return false;
    for (int v = 0; v < sighting->variant_count; v++)
        track->scale[v] = fmax(track->scale[v], sighting->in[v].max_abs);
    double shares[RSI_MAX_PAIRS];
    for (int p = 0; p < ledger->pair_count; p++)
        shares[p] = NAN;
    if (!ledger->terms->verifying)
        rsi_rules_judge(ledger, track, sighting, shares);
    else if (!rsi_referee_judge(ledger, track, sighting, shares))
        return false;
    store_values(ledger, track, sighting);
    store_errors(ledger, track, sighting, shares);
    track->steps_seen++;
    track->last_step = step;
    return true;
}

bool rsi_ledger_step(rsi_ledger *ledger, int64_t step, const rsi_piece **pieces, int64_t count)
{
    bundle *bundles = malloc((size_t)(count + 1) * sizeof *bundles);
    rsi_span *spans = malloc((size_t)(count + 1) * sizeof *spans);
    bool fine = bundles && spans;
    int64_t names = fine ? bundle_up(pieces, count, bundles) : 0;
    rsi_referee_begin_step(ledger);
    for (int64_t i = 0; i < names && fine; i++)
        fine = judge_name(ledger, step, &bundles[i], spans);
    free(spans);
    free(bundles);
    return fine;
}

bool rsi_visit_tensors(const rsi_piece **pieces, int64_t count, int variant,
                       void (*visit)(void *arg, const char *name, rsi_assembly *assembly),
                       void *arg)
{
    bundle *bundles = malloc((size_t)(count + 1) * sizeof *bundles);
    rsi_span *spans = malloc((size_t)(count + 1) * sizeof *spans);
    rsi_window *window = malloc(sizeof *window);
    bool fine = bundles && spans && window;
    int64_t names = fine ? bundle_up(pieces, count, bundles) : 0;
    for (int64_t i = 0; i < names; i++) {
        rsi_assembly assembly;
        if (assemble(&assembly, &bundles[i], variant, spans, window) &&
            assembly.fault != RSI_INCONSISTENT && assembly.whole.ndim > 0 &&
            spans[0].piece->origin == RSI_ASKED)
            visit(arg, bundles[i].earliest->name, &assembly);
    }
    free(window);
    free(spans);
    free(bundles);
    return fine;
}

bool rsi_ledger_settled(const rsi_ledger *ledger)
{
    return ledger->wrong.class != NULL;
}

void rsi_ledger_close(rsi_ledger *ledger, int64_t checks)
{
    (ledger->terms->verifying ? rsi_referee_close : rsi_rules_close)(ledger);
    bool alone = ledger->terms->variant_count == 1;
    if (!rsi_writer_failed_class(ledger->writer) && !ledger->compared && !checks &&
        !(alone && ledger->tracks))
        rsi_report_verdict(ledger,
                           &(rsi_verdict){"empty", "nothing was compared or checked", -1, -1});
}

uint64_t rsi_ledger_digest(const rsi_ledger *ledger)
{
    return ledger->digest;
}
