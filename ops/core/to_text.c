/* A tensor as text. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tensor.h"

enum { MOST_SHOWN = 1000, SHOWN_AT_EACH_END = 3 };

static void print_element(FILE *out, const rs_tensor *x, int64_t index)
{
    const char *element = x->storage->data + x->offset + index * rs_dtype_size(x->dtype);
    int64_t whole;
    rs_convert(&whole, RS_I64, element, x->dtype, 1);
    if (rs_dtype_is_float(x->dtype)) /* enough digits to tell any two values apart */
        fprintf(out, "%.*g", x->dtype == RS_F64 ? 17 : x->dtype == RS_F32 ? 9 : 5, rs_at(x, index));
    else
        fprintf(out, "%" PRId64, whole);
}

/* The part of x that begins at element `first`, and has the dimensions from `dim` on. */
static void print_part(FILE *out, const rs_tensor *x, int dim, int64_t first)
{
    if (dim == x->shape.ndim) {
        print_element(out, x, first);
        return;
    }
    rsi_fold3 fold = rsi_around(x->shape, dim);
    fputc('[', out);
    for (int64_t i = 0; i < fold.size && x->numel > 0; i++) {
        if (x->numel > MOST_SHOWN && i == SHOWN_AT_EACH_END && fold.size - i > SHOWN_AT_EACH_END) {
            fputs(", ...", out);
            i = fold.size - SHOWN_AT_EACH_END;
        }
        fputs(i ? ", " : "", out);
        print_part(out, x, dim + 1, first + i * fold.inner);
    }
    fputc(']', out);
}

const char *rs_to_text(const rs_tensor *x)
{
    if (!rsi_read(x, "to_text"))
        return "";
    char *printed = NULL, *text = NULL;
    size_t length;
    FILE *out = open_memstream(&printed, &length);
    if (out) {
        fprintf(out, "%s %s ", rs_dtype_name(x->dtype), rsi_shape_text(x->shape).text);
        print_part(out, x, 0, 0);
    }
    if (out && fclose(out) == 0 && printed)
        text = rs_scope_alloc(x->rank, (int64_t)length + 1);
    if (text)
        memcpy(text, printed, length + 1);
    else
        rs_rank_fail(x->rank, RS_ERR_SYSTEM, "out of memory");
    free(printed);
    return text ? text : "";
}
