/* Groups from rank lists and from splits. */
#include "communicator.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "bus_state.h"
#include "layer.h"
#include "match.h"
#include "scheduler.h"
#include "world_state.h"

rsi_comm *rsi_comm_new(rs_world *world, const char *name, const int *ranks, int count)
{
    rsi_comm *comm = calloc(1, sizeof *comm + (size_t)count * sizeof(rs_group));
    if (!comm)
        return NULL;
    snprintf(comm->name, sizeof comm->name, "%s", name);
    comm->size = count;
    TAILQ_INIT(&comm->pending);
    for (int i = 0; i < count; i++) {
        rs_group *member = &comm->members[i];
        member->comm = comm;
        member->rank = &world->ranks[ranks ? ranks[i] : i];
        member->index = i;
        TAILQ_INIT(&member->inbox);
    }
    SLIST_INSERT_HEAD(&world->bus->comms, comm, world_link);
    return comm;
}

rs_group *rs_world_group(rs_rank *rank)
{
    return rank ? &rank->world->bus->world_comm->members[rank->index] : NULL;
}

static rs_status check_name(rs_rank *rank, const char *name)
{
    if (!name || !*name || strlen(name) >= RSI_LABEL_SIZE)
        return rsi_fail(rank, RS_ERR_INVALID, "a group needs a name of 1 to %d bytes",
                        RSI_LABEL_SIZE - 1);
    return rs_rank_status(rank);
}

/* The caller's position in a valid list, or -1. */
static int find_self(rs_rank *rank, const char *name, const int *ranks, int count)
{
    uint8_t listed[RS_MAX_RANKS / 8] = {0};
    int self = -1, size = rank->world->size;
    for (int i = 0; ranks && i < count; i++) {
        int member = ranks[i];
        if (member < 0 || member >= size) {
            rsi_fail(rank, RS_ERR_INVALID, "group %s: rank %d is outside the world of %d", name,
                     member, size);
            return -1;
        }
        if (listed[member / 8] >> member % 8 & 1) {
            rsi_fail(rank, RS_ERR_INVALID, "group %s: rank %d is listed twice", name, member);
            return -1;
        }
        listed[member / 8] |= (uint8_t)(1 << member % 8);
        self = member == rank->index ? i : self;
    }
    if (self < 0)
        rsi_fail(rank, RS_ERR_INVALID, "group %s: the calling rank is not in the list", name);
    return self;
}

rs_group *rs_group_new(rs_rank *rank, const char *name, const int *ranks, int count)
{
    int self = check_name(rank, name) ? -1 : find_self(rank, name, ranks, count);
    if (self < 0)
        return NULL;
    rs_world *world = rank->world;
    rsi_endpoint *first = &world->bus->endpoints[ranks[0]];
    uint64_t hash = XXH3_64bits(ranks, (size_t)count * sizeof *ranks);

    /* A member's k-th group of this name and list is every other member's k-th. */
    rsi_lock(world);
    rsi_comm *comm;
    TAILQ_FOREACH (comm, &first->unclaimed, unclaimed_link)
        if (comm->members_hash == hash && comm->size == count && !comm->members[self].claimed &&
            strcmp(comm->name, name) == 0)
            break;
    if (!comm) {
        comm = rsi_comm_new(world, name, ranks, count);
        if (!comm) {
            rsi_unlock(world);
            rs_rank_fail(rank, RS_ERR_SYSTEM, "out of memory");
            return NULL;
        }
        comm->members_hash = hash;
        comm->unclaimed = count;
        TAILQ_INSERT_TAIL(&first->unclaimed, comm, unclaimed_link);
    }
    comm->members[self].claimed = true;
    if (--comm->unclaimed == 0)
        TAILQ_REMOVE(&first->unclaimed, comm, unclaimed_link);
    rsi_unlock(world);
    return &comm->members[self];
}

bool rsi_group_is_complete(const rs_group *group)
{
    return group->comm->unclaimed == 0;
}

typedef struct {
    const char *name;
    int color, key, position, world_rank;
    rs_group *result;
} split_request;

static int by_color_then_key(const void *left, const void *right)
{
    const split_request *a = *(split_request *const *)left, *b = *(split_request *const *)right;
    if (a->color != b->color)
        return a->color < b->color ? -1 : 1;
    if (a->key != b->key)
        return a->key < b->key ? -1 : 1;
    return a->position - b->position;
}

static void form_groups(rs_rank *rank, split_request **sorted, int *ranks, int size)
{
    for (int first = 0, count; first < size; first += count) {
        for (count = 0; first + count < size; count++) {
            if (sorted[first + count]->color != sorted[first]->color)
                break;
            ranks[count] = sorted[first + count]->world_rank;
        }
        if (sorted[first]->color < 0)
            continue;
        rsi_lock(rank->world);
        rsi_comm *comm = rsi_comm_new(rank->world, sorted[first]->name, ranks, count);
        rsi_unlock(rank->world);
        if (!comm) {
            rs_rank_fail(rank, RS_ERR_SYSTEM, "out of memory");
            return;
        }
        for (int i = 0; i < count; i++)
            sorted[first + i]->result = &comm->members[i];
    }
}

void rsi_split_transfer(rs_rank *rank, rsi_match *match)
{
    size_t size = (size_t)match->size;
    split_request **sorted = rsi_calloc(rank, size, sizeof(split_request *));
    int *ranks = rsi_calloc(rank, size, sizeof *ranks);
    if (sorted && ranks) {
        for (size_t i = 0; i < size; i++)
            sorted[i] = (split_request *)match->calls[i].target;
        qsort(sorted, size, sizeof(split_request *), by_color_then_key);
        form_groups(rank, sorted, ranks, match->size);
    }
    free(ranks);
    free(sorted);
}

rs_group *rs_group_split(rs_group *parent, const char *name, int color, int key)
{
    if (!parent || check_name(parent->rank, name))
        return NULL;
    if (rsi_in_batch(parent->rank)) {
        rsi_fail(parent->rank, RS_ERR_INVALID, "split: a group cannot be split inside a batch");
        return NULL;
    }
    split_request request = {name, color, key, parent->index, parent->rank->index, NULL};
    rsi_call call = {.is = {.group = parent, .kind = RSI_SPLIT}, .out = (char *)&request};
    return rsi_issue(&call, NULL) ? NULL : request.result;
}

int rs_group_size(const rs_group *group)
{
    return group ? group->comm->size : 1;
}

int rs_group_index(const rs_group *group)
{
    return group ? group->index : 0;
}

int rs_group_member(const rs_group *group, int index)
{
    if (!group || index < 0 || index >= group->comm->size)
        return -1;
    return group->comm->members[index].rank->index;
}

rs_rank *rs_group_owner(const rs_group *group)
{
    return group ? group->rank : NULL;
}

const char *rsi_world_group_of_size(const rs_world *world, int size)
{
    if (!world->bus)
        return NULL;
    const rsi_comm *comm, *found = NULL;
    /* The first by name, since the list's order is the schedule's. */
    SLIST_FOREACH (comm, &world->bus->comms, world_link)
        if (comm->size == size && (!found || strcmp(comm->name, found->name) < 0))
            found = comm;
    return found ? found->name : NULL;
}
