/* State that an upper layer keeps on a tensor or a module, whose struct need not know of it.
 *
 *     static const rsi_attachment_kind marks_kind = {sizeof(marks)};
 *     marks *own = rsi_attach(param->rank, &param->attachments, &marks_kind);
 */
#ifndef RSI_ATTACHMENT_H
#define RSI_ATTACHMENT_H

#include <ranksim/tensor.h>
#include <stddef.h>

/* A kind is known by its address, and an object has at most one attachment of each. */
typedef struct {
    size_t bytes;
} rsi_attachment_kind;

/* The head of a list, which is NULL when empty. */
typedef struct rsi_attachment rsi_attachment;

/* The state of this kind, zeroed on first use. NULL if the rank has failed before that. */
void *rsi_attach(rs_rank *rank, rsi_attachment **list, const rsi_attachment_kind *kind);

/* The state of this kind, or NULL if there is none. */
void *rsi_attached(rsi_attachment *list, const rsi_attachment_kind *kind);

void rsi_free_attachments(rsi_attachment *list);

#endif
