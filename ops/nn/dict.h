/* The inside of a dict. */
#ifndef RSI_DICT_H
#define RSI_DICT_H

#include <ranksim/training.h>

#include "scope.h"

enum { RSI_MOST_DICT_ENTRIES = 64 };

typedef struct {
    const char *name;
    rs_tensor *tensor;
    rs_optim_wrapper *wrapper;
} rsi_dict_entry;

struct rs_dict {
    rsi_owned owned;
    rs_rank *rank;
    int count;
    rsi_dict_entry *entries;
};

rs_dict *rsi_live_dict(const rs_dict *dict, const char *op);

#endif
