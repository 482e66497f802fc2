/* The cases that PyTorch, MMEngine, gloo and Transformers computed, as check.py replays them but
 * without Python. */
#include <glob.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>

#include "safetensors.h"
#include "support.h"

SUITE(oracle);

static const char EXPECT[] = "expect.";

static rsi_safetensors *open_tensors(const char *path, json_t **header)
{
    size_t size;
    const char *bytes = read_file(path, &size);
    rsi_problem problem = {0};
    rsi_safetensors *file = rsi_safetensors_parse(path, bytes, (int64_t)size, &problem);
    cr_assert_not_null(file, "%s", problem.text);
    if (header)
        *header = json_loadb(bytes + 8, size - 8, JSON_DISABLE_EOF_CHECK, NULL);
    return file;
}

static bool is_expected(const rsi_stored *tensor)
{
    return strncmp(tensor->name, EXPECT, strlen(EXPECT)) == 0;
}

static void write_inputs(const rsi_safetensors *file, const char *path)
{
    rsi_stored inputs[256];
    int64_t count = 0;
    for (int64_t i = 0; rsi_safetensors_at(file, i); i++)
        if (!is_expected(rsi_safetensors_at(file, i)))
            memcpy(&inputs[count++], rsi_safetensors_at(file, i), sizeof *inputs);
    FILE *out = fopen(path, "wb");
    cr_assert(out && rsi_safetensors_write_header(out, inputs, count, NULL, &(rsi_problem){0}));
    for (int64_t i = 0; i < count; i++)
        fwrite(inputs[i].data, 1, (size_t)inputs[i].bytes, out);
    fclose(out);
}

static double element(const rsi_stored *tensor, int64_t index)
{
    double aligned, value;
    int64_t width = rs_dtype_size(tensor->dtype);
    memcpy(&aligned, tensor->data + index * width, (size_t)width);
    rs_convert(&value, RS_F64, &aligned, tensor->dtype, 1);
    return value;
}

static double relative_error(const rsi_stored *actual, const rsi_stored *expected)
{
    double worst = 0, scale = 0;
    for (int64_t i = 0; i < expected->bytes / rs_dtype_size(expected->dtype); i++) {
        double error = fabs(element(actual, i) - element(expected, i));
        worst = isfinite(error) ? fmax(worst, error) : INFINITY;
        scale = fmax(scale, fabs(element(expected, i)));
    }
    return worst / (scale > 0 ? scale : 1);
}

static void replay(const char *path)
{
    json_t *header;
    rsi_safetensors *file = open_tensors(path, &header);
    const char *arguments, *tolerance;
    cr_assert_eq(json_unpack(header, "{s:{s:s, s:s}}", "__metadata__", "args", &arguments,
                             "tolerance", &tolerance),
                 0);
    write_inputs(file, "given.safetensors");
    ranksim_ok("run %s --load given.safetensors --save saved.safetensors", arguments);

    rsi_safetensors *saved = open_tensors("saved.safetensors", NULL);
    const rsi_stored *expected;
    for (int64_t i = 0; (expected = rsi_safetensors_at(file, i)); i++) {
        if (!is_expected(expected))
            continue;
        const rsi_stored *actual = rsi_safetensors_claim(saved, expected->name + strlen(EXPECT));
        cr_assert_not_null(actual, "%s: %s was not saved", path, expected->name);
        cr_assert_eq(actual->shape.ndim, expected->shape.ndim, "%s: %s", path, expected->name);
        cr_assert_arr_eq(actual->shape.dims, expected->shape.dims, sizeof actual->shape.dims,
                         "%s: %s", path, expected->name);
        double error = relative_error(actual, expected);
        cr_expect_leq(error, strtod(tolerance, NULL), "%s: %s is off by %g", path, actual->name,
                      error);
    }
    rsi_safetensors_free(saved);
    rsi_safetensors_free(file);
    json_decref(header);
}

static void replay_all(const char *scenario, size_t count)
{
    glob_t found;
    cr_assert_eq(
        glob(rsi_format("%s/tests/oracle/cases/%s-*", SOURCE_ROOT, scenario).text, 0, NULL, &found),
        0);
    cr_assert_eq(found.gl_pathc, count);
    for (size_t i = 0; i < count; i++)
        replay(found.gl_pathv[i]);
    globfree(&found);
}

Test(oracle, conv3d)
{
    replay_all("conv3d", 4);
}

Test(oracle, collective)
{
    replay_all("collective", 2);
}

Test(oracle, linear)
{
    replay_all("linear", 5);
}

Test(oracle, matmul)
{
    replay_all("matmul", 3);
}

Test(oracle, data_parallel)
{
    replay_all("data-parallel", 2);
}

Test(oracle, optimizer)
{
    replay_all("optimizer", 1);
}

Test(oracle, gpt)
{
    replay_all("gpt", 2);
}

Test(oracle, llama)
{
    replay_all("llama", 3);
}
