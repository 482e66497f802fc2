#include "chunks.h"

#include "module.h"

rs_rank *rsi_owner_of_chunks(const char *op, rs_module *const *chunks, int count,
                             const rs_group *group)
{
    bool listed = chunks && count > 0;
    for (int i = 0; listed && i < count; i++)
        if (chunks[i] && !rsi_live_module(chunks[i], op))
            return NULL;
    rs_rank *rank = listed && chunks[0] ? chunks[0]->rank : rs_group_owner(group);
    if (!listed || rs_group_owner(group) != rank)
        return rsi_refuse(rank, "%s: it needs at least one chunk, and this rank's group or grid",
                          op);
    for (int i = 0; i < count; i++)
        if (!chunks[i])
            return rsi_refuse(rank, "%s: chunk %d is NULL", op, i);
    return rank;
}
