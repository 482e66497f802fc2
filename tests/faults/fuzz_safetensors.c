/* Any bytes are either refused with a reason, or are tensors that fill the file's body exactly and
 * that survive being written and read again. */
#include <string.h>

#include "fuzz_target.h"
#include "safetensors.h"

enum { LENGTH_BYTES = 8 };

static void require_equal(const rsi_stored *a, const rsi_stored *b)
{
    REQUIRE(b && a->dtype == b->dtype && a->bytes == b->bytes && a->shape.ndim == b->shape.ndim);
    REQUIRE(memcmp(a->shape.dims, b->shape.dims, sizeof a->shape.dims) == 0);
    REQUIRE(memcmp(a->data, b->data, (size_t)a->bytes) == 0);
}

static void require_a_round_trip(const rsi_stored *tensors, int64_t count)
{
    char *bytes;
    size_t size;
    rsi_problem problem = {0};
    FILE *out = open_memstream(&bytes, &size);
    REQUIRE(out && rsi_safetensors_write_header(out, tensors, count, NULL, &problem));
    for (int64_t i = 0; i < count; i++)
        fwrite(tensors[i].data, 1, (size_t)tensors[i].bytes, out);
    REQUIRE(fclose(out) == 0);

    rsi_safetensors *again = rsi_safetensors_parse("copy", bytes, (int64_t)size, &problem);
    REQUIRE(again && !rsi_safetensors_at(again, count));
    for (int64_t i = 0; i < count; i++)
        require_equal(&tensors[i], rsi_safetensors_claim(again, tensors[i].name));
    rsi_safetensors_free(again);
    free(bytes);
}

static int64_t bytes_by_shape(const rsi_stored *tensor)
{
    double bytes = (double)rs_dtype_size(tensor->dtype); /* which cannot wrap around */
    for (int dim = 0; dim < tensor->shape.ndim; dim++) {
        REQUIRE(tensor->shape.dims[dim] >= 0);
        bytes *= (double)tensor->shape.dims[dim];
    }
    return (int64_t)bytes;
}

static void read_file(const char *bytes, size_t size)
{
    rsi_problem problem = {0};
    rsi_safetensors *file = rsi_safetensors_parse("input", bytes, (int64_t)size, &problem);
    REQUIRE(problem.status == (file ? RS_OK : RS_ERR_INVALID));
    REQUIRE(file || strncmp(problem.text, "input", strlen("input")) == 0);
    if (!file)
        return;

    uint64_t length;
    memcpy(&length, bytes, sizeof length);
    const char *body = bytes + LENGTH_BYTES + length;
    int64_t count = 0, total = 0;
    for (const rsi_stored *tensor; (tensor = rsi_safetensors_at(file, count)); count++) {
        REQUIRE(tensor->bytes == bytes_by_shape(tensor));
        REQUIRE(tensor->widened ||
                (tensor->data >= body && tensor->bytes <= bytes + size - tensor->data));
        total += tensor->widened ? tensor->bytes / 2 : tensor->bytes;
    }
    REQUIRE(total == bytes + size - body);
    require_a_round_trip(rsi_safetensors_at(file, 0), count);
    rsi_safetensors_free(file);
}

/* Nearly every edit of a header would spoil the length before it, so an input is also tried as a
 * header, a newline and a body. */
static void read_as_lines(const char *bytes, size_t size)
{
    const char *newline = memchr(bytes, '\n', size);
    if (!newline)
        return;
    uint64_t length = (uint64_t)(newline + 1 - bytes);
    char *file = malloc(LENGTH_BYTES + size);
    REQUIRE(file);
    memcpy(file, &length, LENGTH_BYTES);
    memcpy(file + LENGTH_BYTES, bytes, size);
    read_file(file, LENGTH_BYTES + size);
    free(file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    read_file((const char *)data, size);
    read_as_lines((const char *)data, size);
    return 0;
}
