#include "grad_sync.h"

#include "module.h"

static const rsi_attachment_kind no_sync_kind = {sizeof(bool)};

void rsi_set_grad_sync(rs_module *module, bool sync)
{
    module = rsi_live_module(module, "set_grad_sync");
    bool *no_sync = module ? rsi_attach(module->rank, &module->attachments, &no_sync_kind) : NULL;
    if (no_sync)
        *no_sync = !sync;
    for (int i = 0; i < rs_child_count(module); i++)
        rsi_set_grad_sync(rs_child_at(module, i), sync);
}

bool rsi_syncs_grads(const rs_module *module)
{
    const bool *no_sync = rsi_attached(module->attachments, &no_sync_kind);
    return !no_sync || !*no_sync;
}
