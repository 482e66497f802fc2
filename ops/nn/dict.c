/* Tensors and optimizers by name, in the order in which they were put in. */
#include "dict.h"

#include <stdlib.h>
#include <string.h>

#include "optim_wrapper.h"
#include "tensor.h"

static void release_dict(void *object)
{
    free(((rs_dict *)object)->entries);
}

static const rsi_owned_kind dict_kind = {
    .noun = "dict", .advice = "; make it before the step loop", .release = release_dict};

rs_dict *rsi_live_dict(const rs_dict *dict, const char *op)
{
    return rsi_live(dict, &dict_kind, op);
}

rs_dict *rs_dict_new(rs_rank *rank)
{
    rs_dict *dict = rsi_own(rank, sizeof *dict, &dict_kind);
    if (!dict)
        return NULL;
    dict->rank = rank;
    dict->entries = rsi_calloc(rank, RSI_MOST_DICT_ENTRIES, sizeof(rsi_dict_entry));
    return dict->entries ? dict : NULL;
}

static int position_of(const rs_dict *dict, const char *name)
{
    int i = 0;
    while (i < dict->count && strcmp(dict->entries[i].name, name ? name : "") != 0)
        i++;
    return i;
}

static rs_dict *put(rs_dict *dict, rsi_dict_entry added)
{
    if (!rsi_live_dict(dict, "dict_put"))
        return NULL;
    int at = position_of(dict, added.name);
    if (!added.name || (!added.tensor && !added.wrapper) || at == RSI_MOST_DICT_ENTRIES)
        return rsi_refuse(dict->rank,
                          "dict_put: it takes up to %d entries, each with a name and a value",
                          RSI_MOST_DICT_ENTRIES);
    dict->entries[at] = added;
    dict->count += at == dict->count;
    return dict;
}

rs_dict *rs_dict_put(rs_dict *dict, const char *name, rs_tensor *x)
{
    return put(dict, (rsi_dict_entry){name, rsi_live_tensor(x, "dict_put"), NULL});
}

rs_dict *rs_dict_put_wrapper(rs_dict *dict, const char *name, rs_optim_wrapper *wrapper)
{
    return put(dict, (rsi_dict_entry){name, NULL, rsi_live_wrapper(wrapper, "dict_put")});
}

static void *get(const rs_dict *dict, const char *name, bool tensor)
{
    if (!rsi_live_dict(dict, "dict_get"))
        return NULL;
    int at = position_of(dict, name);
    rsi_dict_entry found = at < dict->count ? dict->entries[at] : (rsi_dict_entry){0};
    void *value = tensor ? (void *)found.tensor : (void *)found.wrapper;
    return value ? value
                 : rsi_refuse(dict->rank, "dict_get: no %s is named \"%s\"",
                              tensor ? "tensor" : "optimizer", name ? name : "");
}

rs_tensor *rs_dict_get(const rs_dict *dict, const char *name)
{
    return rsi_live_tensor(get(dict, name, true), "dict_get");
}

rs_optim_wrapper *rs_dict_get_wrapper(const rs_dict *dict, const char *name)
{
    return rsi_live_wrapper(get(dict, name, false), "dict_get");
}

const char *rs_dict_name_at(const rs_dict *dict, int index)
{
    dict = rsi_live_dict(dict, "dict_name_at");
    return dict && index >= 0 && index < dict->count ? dict->entries[index].name : NULL;
}
