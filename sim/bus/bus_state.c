#include "bus_state.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "communicator.h"
#include "match.h"
#include "mesh.h"
#include "world_hooks.h"
#include "world_state.h"

bool rsi_create_bus(rs_world *world)
{
    rsi_bus *bus = calloc(1, sizeof *bus + (size_t)world->size * sizeof(rsi_endpoint));
    if (!bus)
        return false;
    for (int i = 0; i < world->size; i++) {
        rsi_endpoint *endpoint = &bus->endpoints[i];
        TAILQ_INIT(&endpoint->open_calls);
        TAILQ_INIT(&endpoint->unclaimed);
        TAILQ_INIT(&endpoint->works);
    }
    world->bus = bus;
    bus->world_comm = rsi_comm_new(world, "world", NULL, world->size);
    return bus->world_comm != NULL;
}

void rsi_free_bus(rs_world *world)
{
    rsi_bus *bus = world->bus;
    if (!bus)
        return;
    for (int i = 0; i < world->size; i++)
        rsi_free_meshes(bus->endpoints[i].meshes);
    for (rsi_match *match = LIST_FIRST(&bus->matches), *next; match; match = next) {
        next = LIST_NEXT(match, world_link);
        rsi_free_match(match);
    }
    for (rsi_comm *comm = SLIST_FIRST(&bus->comms), *next; comm; comm = next) {
        next = SLIST_NEXT(comm, world_link);
        free(comm);
    }
    free(bus);
}

rsi_endpoint *rsi_endpoint_of(const rs_rank *rank)
{
    return &rank->world->bus->endpoints[rank->index];
}

void rs_label(rs_rank *rank, const char *label)
{
    if (!rank)
        return;
    rsi_notes *next = &rsi_endpoint_of(rank)->next;
    label = label ? label : "";
    rsi_copy_tail(next->label, sizeof next->label, label);
    next->label_hash = *label ? XXH3_64bits(label, strlen(label)) | 1 : 0;
}

void rs_call_site(rs_rank *rank, const char *site)
{
    if (!rank)
        return;
    rsi_notes *next = &rsi_endpoint_of(rank)->next;
    rsi_copy_tail(next->site, sizeof next->site, site ? site : "");
}
