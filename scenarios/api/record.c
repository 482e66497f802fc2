/* From a tensor to a record in its rank's log, whether a scenario asks for it or not. */
#include "module.h"
#include "scenario_rank.h"

static const void *snapshot_data(const void *handle)
{
    return rsi_snapshot_data(handle);
}

static void snapshot_free(void *handle)
{
    rsi_snapshot_free(handle);
}

void rsi_record_snapshot(rsi_scenario_rank *self, const rsi_record *record, const rs_tensor *x)
{
    static const rsi_record_source snapshots = {snapshot_data, snapshot_free};
    rsi_snapshot *snapshot = rsi_snapshot_take(x, "record");
    if (snapshot)
        rsi_run_record(self->run, record, &snapshots, snapshot);
}

/* A gap that was only inferred counts where the rest of such a placement does. */
static bool is_two_boxes(const rsi_record *record, const rs_tensor *x)
{
    const rsi_placement *placement = &x->placement;
    return placement->gap.length && (record->origin == RSI_AUTOMATIC_OUTPUT ||
                                     !(placement->inferred >> placement->gap.dim & 1));
}

/* `record` has its name, kind and origin; `suffix` is added to the name. */
static void record_tensor(rs_rank *r, rsi_record record, const char *suffix, rs_tensor *x)
{
    rsi_scenario_rank *self = rsi_variant_rank_of(r, "record");
    if (!x || !record.name || x->rank != r) {
        rsi_refuse(r, "record \"%s\": the tensor is NULL or another rank's",
                   record.name ? record.name : "");
        return;
    }
    if (!self || rs_rank_status(r))
        return;
    if (is_two_boxes(&record, x)) {
        for (int which = 0; which < 2 && (record.origin == RSI_RECORDED || rsi_is_readable(x));
             which++) {
            rs_tensor *box = rsi_box_of(x, which);
            record_tensor(r, record, suffix, box);
            rs_release(box);
        }
        return;
    }
    char name[512];
    snprintf(name, sizeof name, "%s%s", record.name, suffix);
    record.name = name;
    record.dtype = x->dtype;
    record.region =
        record.origin == RSI_AUTOMATIC_OUTPUT ? x->placement.region : rsi_stated_region(x);

    /* A file written by --save holds results too, and is welcome to --load. */
    if (self->run->step <= self->run->config->restored_steps + 1)
        rsi_claim_loaded(&self->inputs->loaded, name);
    /* An automatic record must not fail where the scenario itself would not. */
    if (record.origin != RSI_RECORDED && !rsi_is_readable(x))
        return;
    /* The access is checked at every step, so that --check-every hides no race. */
    if (rsi_read(x, "record") && rsi_run_wants(self->run, record.region.ndim == 0))
        rsi_record_snapshot(self, &record, x);
}

/* rs_record takes no kind, so it comes from the tensor, or from a name that ends in ".grad". */
static rsi_record_kind kind_of(const char *name, const rs_tensor *x)
{
    if (!x || !name)
        return RSI_OTHER;
    if (x->storage->kind == RS_MEMORY_GRADIENTS || rsi_name_matches("*.grad", name))
        return RSI_GRADIENT;
    return x->name ? RSI_PARAMETER : RSI_OTHER;
}

void rs_record(rs_rank *r, const char *name, rs_tensor *x)
{
    if (x && !rsi_is_live(x))
        x = rsi_live_tensor(x, rsi_format("record \"%s\"", name ? name : "").text);
    record_tensor(r, (rsi_record){name, kind_of(name, x), RSI_RECORDED}, "", x);
}

void rs_record_params(rs_rank *r, rs_module *module)
{
    if (!rsi_live_module(module, "record_params"))
        rsi_refuse(r, "record_params: the module is NULL");
    for (int i = rs_param_count(module) - 1; i >= 0; i--) {
        rs_tensor *param = rs_param_at(module, i),
                  *grad = rs_has_grad(param) ? rs_grad(param) : NULL;
        if (grad)
            record_tensor(r, (rsi_record){param->name, RSI_GRADIENT, RSI_RECORDED}, ".grad", grad);
        rs_release(grad);
    }
    for (int i = 0; i < rs_param_count(module); i++)
        rs_record(r, rs_name_of(rs_param_at(module, i)), rs_param_at(module, i));
}

typedef struct {
    int64_t step;
    int times[RSI_RECORD_KINDS];
} repeats;

bool rsi_distinct_name(rsi_scenario_rank *self, const char *name, rsi_record_kind kind,
                       char *distinct, size_t size)
{
    self->repeats.bytes = sizeof(repeats);
    repeats *seen = rsi_history_of(&self->repeats, name);
    if (!seen) {
        rs_rank_fail(self->run->rank, RS_ERR_SYSTEM, "out of memory");
        return false;
    }
    if (seen->step != self->run->step)
        *seen = (repeats){.step = self->run->step};
    int times = ++seen->times[kind];
    snprintf(distinct, size, "%.270s%s", name, times > 1 ? rsi_format("#%d", times).text : "");
    return true;
}

void rsi_record_observed(rs_rank *r, rsi_observation what, const char *name, rs_tensor *x)
{
    if (what == RSI_SEE_OUTPUT) {
        record_tensor(r, (rsi_record){name, RSI_OUTPUT, RSI_AUTOMATIC_OUTPUT}, ".output", x);
        return;
    }
    rsi_record_kind kind = what == RSI_SEE_GRADIENT ? RSI_GRADIENT : RSI_PARAMETER;
    char distinct[RSI_NAME_SIZE];
    if (rsi_distinct_name(rsi_context_of(r)->user, name, kind, distinct, sizeof distinct))
        record_tensor(r, (rsi_record){distinct, kind, RSI_AUTOMATIC_PARAMETER},
                      kind == RSI_GRADIENT ? ".grad" : "", x);
}
