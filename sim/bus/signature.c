#include "signature.h"

#include <inttypes.h>

#include "communicator.h"

const rsi_kind_traits rsi_kinds[RSI_KINDS] = {
    [RSI_BARRIER] = {"barrier"},
    [RSI_BROADCAST] = {"broadcast", .moves_data = true, .rooted = true},
    [RSI_REDUCE] = {"reduce", .moves_data = true, .reduces = true, .rooted = true},
    [RSI_ALL_REDUCE] = {"all_reduce", .moves_data = true, .reduces = true},
    [RSI_ALL_GATHER] = {"all_gather", .moves_data = true},
    [RSI_GATHER] = {"gather", .moves_data = true, .rooted = true},
    [RSI_SCATTER] = {"scatter", .moves_data = true, .rooted = true},
    [RSI_REDUCE_SCATTER] = {"reduce_scatter", .moves_data = true, .reduces = true},
    [RSI_ALL_TO_ALL] = {"all_to_all", .moves_data = true},
    [RSI_SPLIT] = {"split"},
    [RSI_SEND] = {"send", .moves_data = true, .message = true},
    [RSI_RECV] = {"recv", .moves_data = true, .message = true},
};

rsi_phrase rsi_call_text(const rsi_signature *call, bool with_peer)
{
    const rsi_kind_traits *kind = &rsi_kinds[call->kind];
    rsi_phrase phrase = rsi_format("%s", kind->name);
    char *text = phrase.text;
    size_t size = sizeof phrase.text;
    int other = rs_group_member(call->group, call->root);

    if (call->number)
        rsi_append(text, size, " #%" PRId64, call->number);
    if (kind->message && with_peer)
        rsi_append(text, size, " %s rank %d", call->kind == RSI_SEND ? "to" : "from", other);
    if (*call->notes.label)
        rsi_append(text, size, " \"%s\"", call->notes.label);
    if (!kind->moves_data)
        return phrase;

    rsi_append(text, size, " (%" PRId64 " %s%s", call->count, rs_dtype_name(call->dtype),
               call->uneven ? " in all" : "");
    if (kind->reduces)
        rsi_append(text, size, ", %s", rsi_op_name(call->op));
    if (kind->rooted)
        rsi_append(text, size, ", root %d", call->root);
    if (call->tag || call->notes.manner.ignored_tag)
        rsi_append(text, size, ", tag %d", call->tag ? call->tag : call->notes.manner.ignored_tag);
    rsi_append(text, size, ")");
    return phrase;
}

rsi_phrase rsi_placed_call_text(const rsi_signature *call, bool with_peer)
{
    return rsi_format("%s of group %s%s%s", rsi_call_text(call, with_peer).text,
                      call->group->comm->name, *call->notes.site ? " at " : "", call->notes.site);
}
