#include "safetensors.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "arithmetic.h"
#include "json_text.h"

enum { LENGTH_BYTES = 8, MOST_HEADER_BYTES = 16 << 20 };

static const char *const dtype_codes[] = {
    [RS_F64] = "F64",      [RS_F32] = "F32",      [RS_BF16] = "BF16", [RS_F16] = "F16",
    [RS_E4M3] = "F8_E4M3", [RS_E5M2] = "F8_E5M2", [RS_I64] = "I64",   [RS_I32] = "I32",
    [RS_I16] = "I16",      [RS_I8] = "I8",        [RS_U8] = "U8",
};

struct rsi_safetensors {
    const char *path;
    json_t *header; /* owns the names */
    int64_t count;
    rsi_stored tensors[];
};

/* The wider unsigned types are at first taken for the signed ones of their size. */
static bool read_dtype(const char *code, rsi_stored *tensor)
{
    code = strcmp(code, "BOOL") == 0 ? "U8" : code;
    tensor->is_unsigned = code[0] == 'U' && strcmp(code, "U8") != 0;
    rsi_phrase as_signed = rsi_format("I%s", code + tensor->is_unsigned);
    code = tensor->is_unsigned ? as_signed.text : code;
    for (int i = 0; i < RSI_COUNT(dtype_codes); i++) {
        if (strcmp(code, dtype_codes[i]) == 0) {
            tensor->dtype = (rs_dtype)i;
            return true;
        }
    }
    return false;
}

static bool read_shape(const json_t *list, rsi_stored_shape *shape)
{
    if (!json_is_array(list) || json_array_size(list) > RSI_MAX_DIMS)
        return false;
    shape->ndim = (int)json_array_size(list);
    for (int i = 0; i < shape->ndim; i++) {
        const json_t *size = json_array_get(list, (size_t)i);
        shape->dims[i] = json_is_integer(size) ? json_integer_value(size) : -1;
    }
    return rsi_product(shape->dims, shape->ndim) >= 0;
}

/* NULL, or what is wrong with the entry. */
static const char *read_entry(rsi_stored *tensor, json_t *entry, const char *body,
                              int64_t body_size, rsi_phrase *fault)
{
    /* Not json_unpack, which allocates, and so could blame the file for a lack of memory. */
    const char *code = json_string_value(json_object_get(entry, "dtype"));
    const json_t *shape = json_object_get(entry, "shape"),
                 *offsets = json_object_get(entry, "data_offsets"),
                 *first = json_array_get(offsets, 0), *last = json_array_get(offsets, 1);
    json_int_t begin = json_integer_value(first), end = json_integer_value(last);
    if (!code || !shape || json_array_size(offsets) != 2 || !json_is_integer(first) ||
        !json_is_integer(last))
        return "lacks a dtype, a shape or two data offsets";
    if (!read_shape(shape, &tensor->shape))
        return "has a shape that is malformed, has over 8 dimensions or over 2^48 elements";

    if (!read_dtype(code, tensor)) {
        *fault = rsi_format("has the unsupported dtype %s", code);
        return fault->text;
    }
    tensor->bytes =
        rsi_product(tensor->shape.dims, tensor->shape.ndim) * rs_dtype_size(tensor->dtype);
    if (begin < 0 || end < begin || end - begin != tensor->bytes)
        *fault = rsi_format("is %s %s, which is %" PRId64 " bytes, but has offsets %lld to %lld",
                            code, rsi_dims_text(tensor->shape.dims, tensor->shape.ndim).text,
                            tensor->bytes, begin, end);
    else if (end > body_size)
        *fault = rsi_format("ends %lld bytes past the end of the file, which is truncated",
                            end - body_size);
    else
        tensor->data = body + begin;
    return tensor->data ? NULL : fault->text;
}

static int by_position(const void *left, const void *right)
{
    const rsi_stored *a = left, *b = right;
    if (a->data != b->data)
        return a->data < b->data ? -1 : 1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

static int by_name(const void *left, const void *right)
{
    return strcmp(((const rsi_stored *)left)->name, ((const rsi_stored *)right)->name);
}

static bool read_entries(rsi_safetensors *file, const char *body, int64_t body_size,
                         rsi_problem *problem)
{
    const char *name;
    json_t *entry;
    json_object_foreach (file->header, name, entry) {
        if (strcmp(name, "__metadata__") == 0)
            continue;
        rsi_stored *tensor = &file->tensors[file->count++];
        tensor->name = name;
        rsi_phrase phrase;
        const char *fault = read_entry(tensor, entry, body, body_size, &phrase);
        if (fault)
            return rsi_reject(problem, "%s: tensor %s %s", file->path, name, fault);
    }

    qsort(file->tensors, (size_t)file->count, sizeof(rsi_stored), by_position);
    const char *next = body;
    for (int64_t i = 0; i < file->count; next += file->tensors[i++].bytes)
        if (file->tensors[i].data != next)
            return rsi_reject(problem, "%s: tensor %s %s", file->path, file->tensors[i].name,
                              file->tensors[i].data < next ? "overlaps another"
                                                           : "follows bytes that no tensor owns");
    if (next != body + body_size)
        return rsi_reject(problem, "%s: %td bytes follow the last tensor", file->path,
                          body + body_size - next);
    qsort(file->tensors, (size_t)file->count, sizeof(rsi_stored), by_name);
    return true;
}

/* Tokens are often stored unsigned, and we have no such types. The bytes are little-endian. */
static bool make_signed(const rsi_safetensors *file, rsi_stored *tensor, rsi_problem *problem)
{
    int64_t width = rs_dtype_size(tensor->dtype);
    if (tensor->dtype == RS_I64) {
        for (int64_t top = width - 1; top < tensor->bytes; top += width)
            if (tensor->data[top] & 0x80)
                return rsi_reject(problem, "%s: tensor %s has a value of 2^63 or more", file->path,
                                  tensor->name);
        return true;
    }
    tensor->widened = calloc((size_t)tensor->bytes + 1, 2);
    if (!tensor->widened)
        return rsi_out_of_memory(problem);
    for (int64_t at = 0; at < tensor->bytes; at += width)
        memcpy(tensor->widened + 2 * at, tensor->data + at, (size_t)width);
    tensor->data = tensor->widened;
    tensor->bytes *= 2;
    tensor->dtype = tensor->dtype == RS_I16 ? RS_I32 : RS_I64;
    return true;
}

static bool make_all_signed(rsi_safetensors *file, rsi_problem *problem)
{
    for (int64_t i = 0; i < file->count; i++)
        if (file->tensors[i].is_unsigned && !make_signed(file, &file->tensors[i], problem))
            return false;
    return true;
}

/* Names the files that lie where a model's weights are expected. */
static const char *what_it_is_instead(const char *bytes, int64_t size)
{
    static const struct {
        const char *mark;
        int64_t within;
        const char *meaning;
    } kinds[] = {
        {"PK\3\4", 4, "it is a zip archive, as torch.save writes; use safetensors' save_file"},
        {"version https://git-lfs", 23, "it is a Git LFS pointer; `git lfs pull` gets the file"},
        {"\"weight_map\"", 1 << 16,
         "it is the index of a sharded checkpoint; only --load takes one, and not from a pipe"},
    };
    for (int i = 0; i < RSI_COUNT(kinds); i++)
        if (memmem(bytes, (size_t)rsi_min(size, kinds[i].within), kinds[i].mark,
                   strlen(kinds[i].mark)))
            return kinds[i].meaning;
    return "it does not begin with a JSON header";
}

static json_t *read_header(const char *path, const char *bytes, int64_t size, uint64_t *length,
                           rsi_problem *problem)
{
    if (size <= LENGTH_BYTES || bytes[LENGTH_BYTES] != '{') {
        rsi_reject(problem, "%s is not a safetensors file: %s", path,
                   size <= LENGTH_BYTES ? "it is too short" : what_it_is_instead(bytes, size));
        return NULL;
    }
    memcpy(length, bytes, LENGTH_BYTES);
    if (*length > (uint64_t)size - LENGTH_BYTES || *length > MOST_HEADER_BYTES) {
        rsi_reject(problem, "%s: the header of %" PRIu64 " bytes %s", path, *length,
                   *length > (uint64_t)size - LENGTH_BYTES ? "does not fit: the file is truncated"
                                                           : "is over the limit of 16 MiB");
        return NULL;
    }
    json_error_t error;
    errno = 0;
    json_t *header = json_loadb(bytes + LENGTH_BYTES, *length, JSON_REJECT_DUPLICATES, &error);
    if (!header && errno == ENOMEM) /* Jansson would blame the text */
        rsi_out_of_memory(problem);
    else if (!header)
        rsi_reject(problem, "%s: the header is not valid JSON: %s", path, error.text);
    return header;
}

rsi_safetensors *rsi_safetensors_parse(const char *path, const char *bytes, int64_t size,
                                       rsi_problem *problem)
{
    uint64_t length;
    json_t *header = read_header(path, bytes, size, &length, problem);
    if (!header)
        return NULL;
    rsi_safetensors *file = calloc(1, sizeof *file + json_object_size(header) * sizeof(rsi_stored));
    if (!file) {
        json_decref(header);
        rsi_out_of_memory(problem);
        return NULL;
    }
    file->path = path;
    file->header = header;
    int64_t body_at = LENGTH_BYTES + (int64_t)length;
    if (read_entries(file, bytes + body_at, size - body_at, problem) &&
        make_all_signed(file, problem))
        return file;
    rsi_safetensors_free(file);
    return NULL;
}

void rsi_safetensors_free(rsi_safetensors *file)
{
    if (!file)
        return;
    for (int64_t i = 0; i < file->count; i++)
        free(file->tensors[i].widened);
    json_decref(file->header);
    free(file);
}

const char *rsi_safetensors_path(const rsi_safetensors *file)
{
    return file->path;
}

const rsi_stored *rsi_safetensors_at(const rsi_safetensors *file, int64_t index)
{
    return file && index < file->count ? &file->tensors[index] : NULL;
}

const rsi_stored *rsi_safetensors_claim(rsi_safetensors *file, const char *name)
{
    rsi_stored key = {.name = name};
    rsi_stored *found =
        file ? bsearch(&key, file->tensors, (size_t)file->count, sizeof key, by_name) : NULL;
    if (found)
        found->claimed = true;
    return found;
}

static json_t *entry_for(const rsi_stored *tensor, int64_t offset)
{
    json_t *shape = json_array();
    for (int dim = 0; dim < tensor->shape.ndim; dim++) {
        if (json_array_append_new(shape, json_integer(tensor->shape.dims[dim])) != 0) {
            json_decref(shape);
            return NULL;
        }
    }
    return json_pack("{s:s, s:o, s:[II]}", "dtype", dtype_codes[tensor->dtype], "shape", shape,
                     "data_offsets", (json_int_t)offset, (json_int_t)offset + tensor->bytes);
}

bool rsi_safetensors_write_header(FILE *out, const rsi_stored *tensors, int64_t count,
                                  json_t *metadata, rsi_problem *problem)
{
    json_t *header = json_object();
    bool built = header && (!metadata || json_object_set(header, "__metadata__", metadata) == 0);
    for (int64_t i = 0, offset = 0; built && i < count; offset += tensors[i++].bytes)
        built = json_object_set_new(header, tensors[i].name, entry_for(&tensors[i], offset)) == 0;
    char *text = built ? rsi_json_dump(header, JSON_COMPACT) : NULL;
    json_decref(header);
    if (!text)
        return rsi_out_of_memory(problem);

    int padded = (int)rsi_round_up((int64_t)strlen(text), LENGTH_BYTES); /* aligns the data */
    uint64_t length = (uint64_t)padded;
    fwrite(&length, sizeof length, 1, out);
    fprintf(out, "%-*s", padded, text);
    free(text);
    return true;
}
