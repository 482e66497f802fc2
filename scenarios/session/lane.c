/* A rank's records, from when it makes them until the session has judged them. */
#include <stdlib.h>
#include <string.h>

#include "driver.h"
#include "layer.h"
#include "session.h"

struct rsi_record {
    rsi_piece piece; /* first, so that a piece leads back to its record */
    int64_t step;
    const rsi_keeper *keeper;
    void *handle;
    STAILQ_ENTRY(rsi_record) link;
    char name[];
};

bool rsi_lane_wants(const rsi_lane *lane, bool scalar)
{
    int64_t every = lane->check_every;
    return scalar || lane->step == 0 || lane->step == lane->job->steps ||
           (every && lane->step % every == 0);
}

void rsi_lane_record(rsi_lane *lane, const rsi_piece *piece, const rsi_keeper *keeper, void *handle)
{
    enum { LONGEST_NAME = 255 };
    size_t length = strlen(piece->name);
    if (length == 0 || length > LONGEST_NAME)
        rsi_fail(lane->rank, RS_ERR_INVALID, "record: a name has 1 to %d bytes", LONGEST_NAME);
    rsi_record *record = rsi_calloc(lane->rank, 1, sizeof *record + length + 1);
    if (!record) {
        keeper->release(handle);
        return;
    }
    *record = (rsi_record){*piece, lane->step, keeper, handle};
    record->piece.name = memcpy(record->name, piece->name, length + 1);
    record->piece.variant = lane->variant;
    record->piece.rank = rs_rank_index(lane->rank);
    record->piece.order = lane->recorded++;
    STAILQ_INSERT_TAIL(&lane->records, record, link);
}

void rsi_lane_next_step(rsi_lane *lane)
{
    if (rs_rank_status(lane->rank))
        return;
    rsi_rank_finish_step(lane->rank, lane->step++);
}

static void drop(rsi_record *record)
{
    record->keeper->release(record->handle);
    free(record);
}

bool rsi_harvest_lane(rsi_harvest *harvest, rsi_lane *lane, int64_t step)
{
    rsi_record *record;
    while ((record = STAILQ_FIRST(&lane->records)) && record->step == step) {
        if (harvest->count == harvest->capacity) {
            int64_t capacity = 2 * harvest->capacity + 64;
            const rsi_piece **pieces =
                realloc(harvest->pieces, (size_t)capacity * sizeof(const rsi_piece *));
            if (!pieces)
                return false;
            *harvest = (rsi_harvest){pieces, harvest->count, capacity};
        }
        STAILQ_REMOVE_HEAD(&lane->records, link);
        record->piece.data = record->keeper->data(record->handle);
        harvest->pieces[harvest->count++] = &record->piece;
    }
    return true;
}

void rsi_harvest_drop(rsi_harvest *harvest)
{
    for (int64_t i = 0; i < harvest->count; i++)
        drop((rsi_record *)harvest->pieces[i]);
    harvest->count = 0;
}

void rsi_lane_drop(rsi_lane *lane)
{
    for (rsi_record *record = STAILQ_FIRST(&lane->records), *next; record; record = next) {
        next = STAILQ_NEXT(record, link);
        drop(record);
    }
}
