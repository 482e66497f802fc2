/* Reading a request's fields. */
#include <math.h>
#include <stdarg.h>
#include <string.h>

#include "layer.h"
#include "script_rank.h"

static void refuse(rsi_script_rank *self, const char *what)
{
    rsi_fail(self->rank, RS_ERR_SYSTEM, "the core library does not understand its Python side: %s",
             what);
}

bool rsi_unpack(rsi_script_rank *self, json_t *request, const char *format, ...)
{
    json_error_t error;
    va_list fields;
    va_start(fields, format);
    bool fits = json_vunpack_ex(request, &error, 0, format, fields) == 0;
    va_end(fields);
    if (!fits)
        refuse(self, error.text);
    return fits;
}

rs_dtype rsi_dtype_named(rsi_script_rank *self, const char *name)
{
    for (rs_dtype dtype = 0; rs_dtype_size(dtype); dtype++)
        if (strcmp(name, rs_dtype_name(dtype)) == 0)
            return dtype;
    refuse(self, name);
    return RS_U8;
}

rs_op rsi_op_named(rsi_script_rank *self, const char *name)
{
    for (rs_op op = RS_SUM; op <= RS_BXOR; op++)
        if (strcmp(name, rsi_op_name(op)) == 0)
            return op;
    refuse(self, name);
    return RS_SUM;
}

int rsi_position_of(rsi_script_rank *self, const char *name, const char *const *names, int count)
{
    for (int i = 0; i < count; i++)
        if (names[i] && strcmp(name, names[i]) == 0)
            return i;
    refuse(self, name);
    return 0;
}

void *rsi_buffer_at(rsi_script_rank *self, int64_t offset)
{
    void *buffer = offset < 0 ? NULL : rsi_link_address(&self->link, offset);
    if (offset >= 0 && !buffer)
        refuse(self, "a buffer lies outside the shared memory");
    return buffer;
}

double rsi_patience_of(const json_t *request)
{
    const json_t *patience = json_object_get(request, "patience");
    return json_is_number(patience) ? json_number_value(patience) : INFINITY;
}

json_t *rsi_wait_reply(rsi_wait_end end, json_t *value)
{
    static const char *const names[] = {[RSI_WAIT_NOT_YET] = "not yet",
                                        [RSI_WAIT_NOT_YET_AWAY] = "away",
                                        [RSI_WAIT_NOT_YET_ASLEEP] = "asleep",
                                        [RSI_WAIT_CUT_SHORT] = "cut short",
                                        [RSI_WAIT_FAILED] = "failed"};
    if (end == RSI_WAIT_DONE)
        return value ? json_pack("{so}", "value", value) : NULL;
    json_decref(value);
    return json_pack("{ss}", "end", names[end]);
}
