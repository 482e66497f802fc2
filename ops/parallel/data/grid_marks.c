#include "grid_marks.h"

#include <ranksim/grid_optim.h>

#include "exchange.h"

static const rsi_attachment_kind marks_kind = {sizeof(rsi_grid_marks)};

rsi_grid_marks rsi_grid_marks_of(const rs_tensor *param)
{
    const rsi_grid_marks *marks = rsi_attached(param->attachments, &marks_kind);
    return marks ? *marks : (rsi_grid_marks){0};
}

/* NULL after an error. A mark on another handle, or a tie after the buckets are laid out, would
 * have no effect. */
static rsi_grid_marks *marks_to_set(const char *op, rs_tensor *param)
{
    if (!rsi_usable_by(param, op))
        return NULL;
    if (!param->name || rsi_grid_marks_of(param).bucketed)
        return rsi_refuse(param->rank, "%s: it needs a parameter that has no optimizer yet", op);
    return rsi_attach(param->rank, &param->attachments, &marks_kind);
}

void rsi_mark_bucketed(rs_tensor *param)
{
    rsi_grid_marks *marks = rsi_attach(param->rank, &param->attachments, &marks_kind);
    if (marks)
        marks->bucketed = true;
}

void rs_grid_mark_partial(rs_tensor *param)
{
    rsi_grid_marks *marks = marks_to_set("grid_mark_partial", param);
    if (marks)
        marks->partial_grad = true;
}

void rs_grid_mark_replicas(rs_tensor *param, rs_group *group)
{
    rsi_grid_marks *marks = marks_to_set("grid_mark_replicas", param);
    if (marks && rsi_check_group("grid_mark_replicas", param, group))
        marks->replicas = group;
}

void rs_grid_mark_tied(rs_tensor *param, rs_group *group)
{
    rsi_grid_marks *marks = marks_to_set("grid_mark_tied", param);
    if (marks && rsi_check_group("grid_mark_tied", param, group) && rs_group_size(group) > 1)
        marks->tied_over = group;
}
