#include "attachment.h"

#include <stdlib.h>

#include "layer.h"

struct rsi_attachment {
    const rsi_attachment_kind *kind;
    rsi_attachment *next;
    max_align_t state[];
};

void *rsi_attached(rsi_attachment *list, const rsi_attachment_kind *kind)
{
    while (list && list->kind != kind)
        list = list->next;
    return list ? list->state : NULL;
}

void *rsi_attach(rs_rank *rank, rsi_attachment **list, const rsi_attachment_kind *kind)
{
    void *state = rsi_attached(*list, kind);
    if (state)
        return state;
    rsi_attachment *added = rsi_calloc(rank, 1, sizeof *added + kind->bytes);
    if (!added)
        return NULL;
    added->kind = kind;
    added->next = *list;
    *list = added;
    return added->state;
}

void rsi_free_attachments(rsi_attachment *list)
{
    for (rsi_attachment *next; list; list = next) {
        next = list->next;
        free(list);
    }
}
