/* Seen in MMDetection. For the log, each rank all-reduces every entry of its dictionary of losses.
 * A rank whose images hold no object has no box loss, so it makes one call fewer than the rest. */
#include "bug_options.h"
#include "small_model.h"

/* The last --rows rows of the batch hold no object. */
static rs_tensor *box_loss(rs_group *dp)
{
    rs_rank *r = rs_group_owner(dp);
    rs_tensor *errors = own_rows(dp, "box errors");
    bool holds_last = rs_group_index(dp) == rs_group_size(dp) - 1;
    int64_t objects = rs_dim(errors, 0) - (holds_last ? rs_int(r, "rows") : 0);
    if (objects == 0)
        return NULL;
    rs_tensor *counted = rs_slice(errors, 0, 0, objects);
    return rs_mul_scalar(rs_dot(counted, counted), 1 / (double)rs_numel(errors));
}

/* One rank always has an object, so this is the reference too. */
static void log_losses(rs_rank *r)
{
    static const char *const keys[] = {"loss_cls", "loss_bbox"};
    rs_group *dp = rs_world_group(r);
    rs_module *model = new_model(r);
    while (rs_next_step(r)) {
        rs_tensor *losses[] = {own_loss(model, dp), box_loss(dp)};
        if (!losses[1] && rs_switch(r, "fixed"))
            losses[1] = rs_full(r, rs_dtype_of(losses[0]), RS_SCALAR, 0);
        for (int i = 0; i < 2 && losses[i]; i++) {
            rs_label(r, keys[i]);
            rs_all_reduce(losses[i], dp, RS_AVG);
            rs_record(r, keys[i], losses[i]);
        }
    }
}

RS_SCENARIO(bug_missing_log_key, s, "One all-reduce for each logged key, and one rank lacks a key")
{
    declare_bug(s, log_losses, log_losses);
}
