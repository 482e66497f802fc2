/* Carrying what the bus and the ranks measured over to the store. */
#include "worlds.h"

typedef struct {
    rsi_writer *writer;
    const char *variant;
} destination;

static void store_traffic(void *arg, const rsi_traffic *t)
{
    const destination *to = arg;
    rsi_write_traffic(to->writer, to->variant, t->rank, t->group, t->kind, t->calls, t->bytes,
                      t->wire_bytes);
}

static void store_event(void *arg, const rsi_event *e)
{
    static const char *const types[] = {[RSI_EVENT_SPAN] = "span",
                                        [RSI_EVENT_CALL] = "call",
                                        [RSI_EVENT_ASYNC] = "async",
                                        [RSI_EVENT_WAIT] = "wait",
                                        [RSI_EVENT_STUCK] = "stuck"};
    const destination *to = arg;
    rsi_write_event(to->writer,
                    &(rsi_stored_event){to->variant, types[e->type], e->name, e->group, e->label,
                                        e->rank, e->step, e->bytes, e->begin, e->end, e->has_peer,
                                        e->has_stream, e->peer, e->stream});
}

void rsi_write_measurements(void *worlds, rsi_writer *writer)
{
    const rsi_worlds *all = worlds;
    for (int v = 0; v < all->count; v++) {
        const rsi_variant *variant = &all->config->plan.variants[v];
        const rsi_variant_world *w = &all->of[v];
        if (variant->role != RSI_PLAIN)
            continue;
        destination to = {writer, variant->name};
        for (int rank = 0; rank < w->size; rank++)
            if (w->ranks[rank].measured_memory)
                rsi_write_memory(writer, variant->name, rank, w->ranks[rank].peak_memory);
        rsi_world_visit_traffic(w->world, store_traffic, &to);
        rsi_world_visit_events(w->world, store_event, &to);
    }
}
