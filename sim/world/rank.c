/* A rank's sticky error, and the little else that it keeps for its own thread. Every call
 * after the first error does nothing, so rank code needs no checks and unwinding no longjmp. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "layer.h"
#include "scheduler.h"
#include "world_state.h"

int rs_rank_index(const rs_rank *rank)
{
    return rank ? rank->index : 0;
}

rs_status rs_rank_status(rs_rank *rank)
{
    if (!rank)
        return RS_ERR_INVALID;
    rs_status stopped = rank->world->status;
    if (stopped && !rank->status) {
        bool shared = stopped == RS_ERR_HANG || stopped == RS_ERR_MISMATCH ||
                      stopped == RS_ERR_SYSTEM || stopped == RS_ERR_INTERRUPTED;
        rank->status = shared ? stopped : RS_ERR_PEER;
        snprintf(rank->error, sizeof rank->error, "%s", rank->world->brief);
    }
    return rank->status;
}

const char *rs_rank_error(rs_rank *rank)
{
    if (!rank)
        return "there is no rank";
    return rs_rank_status(rank) ? rank->error : "";
}

rs_status rs_rank_fail(rs_rank *rank, rs_status status, const char *message)
{
    if (rs_rank_status(rank) || !status)
        return rs_rank_status(rank);
    rank->status = status;
    snprintf(rank->error, sizeof rank->error, "%s", message ? message : "failed");
    if (status == RS_ERR_SYSTEM) {
        rsi_lock(rank->world);
        rsi_stop_world(rank->world, status, rank->error);
        rsi_unlock(rank->world);
    }
    return status;
}

rs_status rsi_fail(rs_rank *rank, rs_status status, const char *format, ...)
{
    char message[RSI_ERROR_SIZE];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    return rs_rank_fail(rank, status, message);
}

void rsi_place_error(rs_rank *rank, const char *place)
{
    if (rank->status != RS_ERR_INVALID || strncmp(rank->error, place, strlen(place)) == 0)
        return;
    char message[RSI_ERROR_SIZE];
    snprintf(message, sizeof message, "%s%s", place, rank->error);
    memcpy(rank->error, message, sizeof message);
}

bool rs_expect_error(rs_rank *rank, const char *text)
{
    if (!rank || !text)
        return false;
    if (rs_rank_status(rank) == RS_ERR_INVALID && strstr(rank->error, text)) {
        rank->status = RS_OK;
        return true;
    }
    rsi_fail(rank, RS_ERR_CHECK, "expected an error that says \"%s\", but there was none", text);
    return false;
}

void *rsi_calloc(rs_rank *rank, size_t count, size_t size)
{
    if (rs_rank_status(rank))
        return NULL;
    void *memory = calloc(count ? count : 1, size ? size : 1);
    if (!memory)
        rs_rank_fail(rank, RS_ERR_SYSTEM, "out of memory");
    return memory;
}

void rsi_rank_set_state(rs_rank *rank, void *state, void (*release)(void *state))
{
    rank->state = state;
    rank->release_state = release;
}

void *rsi_rank_state(const rs_rank *rank)
{
    return rank->state;
}
