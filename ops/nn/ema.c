/* An exponential moving average of a module's parameters, whole or in shards. */
#include <ranksim/math.h>
#include <ranksim/training.h>

#include "ema.h"
#include "map.h"
#include "module.h"

typedef struct {
    rs_module *source;
    double momentum;
    int64_t interval, updates;
} average;

static rs_tensor *no_forward(rs_module *self, rs_tensor *x)
{
    return rsi_refuse(
        self->rank,
        "forward: an average holds only parameters; copy them into a model to use them");
}

rs_module *rs_ema(rs_module *source, double momentum, int64_t interval)
{
    if (!rsi_live_module(source, "ema"))
        return NULL;
    if (!(momentum > 0 && momentum < 1) || interval < 1)
        return rsi_refuse(source->rank,
                          "ema: it needs a momentum between 0 and 1, and an interval of 1 or more");
    rs_module *ema = rs_module_new(source->rank, "ema", no_forward,
                                   &(average){source, momentum, interval}, sizeof(average));
    rsi_needs(ema, source);
    for (int i = 0; i < rs_param_count(source); i++) {
        rs_tensor *param = rs_param_at(source, i);
        rs_add_param(ema, param->name, rs_clone(rs_detach(param)));
    }
    return rs_rank_status(source->rank) ? NULL : rs_freeze(ema);
}

int64_t *rsi_ema_updates(const rs_module *module)
{
    return module->forward == no_forward ? &((average *)module->state)->updates : NULL;
}

void rs_ema_update(rs_module *ema)
{
    if (!rsi_live_module(ema, "ema_update"))
        return;
    if (ema->forward != no_forward) {
        rsi_refuse(ema->rank, "ema_update: this module is not from rs_ema");
        return;
    }
    average *self = ema->state;
    for (int i = 0; self->updates % self->interval == 0 && i < rs_param_count(ema); i++) {
        rs_tensor *mean = rs_param_at(ema, i), *latest = rs_param_at(self->source, i);
        if (self->updates == 0)
            rs_copy_(mean, latest);
        else
            rsi_map_into(mean, RSI_MAP_LERP, mean, latest, self->momentum, 0, "ema_update");
    }
    self->updates++;
}
