/* What the grid optimizer keeps on a parameter. */
#ifndef RSI_GRID_MARKS_H
#define RSI_GRID_MARKS_H

#include <ranksim/tensor.h>

typedef struct {
    bool partial_grad;   /* see rs_grid_mark_partial */
    rs_group *tied_over; /* see rs_grid_mark_tied */
    rs_group *replicas;  /* see rs_grid_mark_replicas */
    bool bucketed;       /* an optimizer has it */
} rsi_grid_marks;

/* All zero for a parameter without marks. */
rsi_grid_marks rsi_grid_marks_of(const rs_tensor *param);

void rsi_mark_bucketed(rs_tensor *param);

#endif
