#include "safetensors.h"

#include <stdlib.h>

#include "arithmetic.h"
#include "support.h"

SUITE(safetensors);

Test(safetensors, every_dtype_survives_a_round_trip_and_no_truncation_does)
{
    static const char data[] = "the bytes of six elements, each of up to eight bytes";
    rsi_stored written[RS_U8 + 3] = {[RS_U8 + 1] = {"scalar \"é\"", RS_F32, {0}, data, 4},
                                     [RS_U8 + 2] = {"empty", RS_F32, {2, {0, 3}}, data, 0}};
    for (rs_dtype t = RS_F64; t <= RS_U8; t++)
        written[t] = (rsi_stored){rs_dtype_name(t), t, {2, {2, 3}}, data, 6 * rs_dtype_size(t)};
    char *bytes;
    size_t size;
    rsi_problem problem = {0};
    FILE *out = open_memstream(&bytes, &size);
    cr_assert(rsi_safetensors_write_header(out, written, RSI_COUNT(written), NULL, &problem));
    cr_assert_eq(ftell(out) % 8, 0);
    for (int i = 0; i < RSI_COUNT(written); i++)
        fwrite(data, 1, (size_t)written[i].bytes, out);
    fclose(out);

    rsi_safetensors *file = rsi_safetensors_parse("f", bytes, (int64_t)size, &problem);
    cr_assert_not_null(file, "%s", problem.text);
    for (const rsi_stored *w = written; w < written + RSI_COUNT(written); w++) {
        const rsi_stored *got = rsi_safetensors_claim(file, w->name);
        cr_assert(got && got->claimed && got->dtype == w->dtype && got->bytes == w->bytes);
        cr_assert_eq(got->shape.ndim, w->shape.ndim);
        cr_assert_arr_eq(got->shape.dims, w->shape.dims, sizeof w->shape.dims);
        cr_assert_arr_eq(got->data, data, (size_t)w->bytes);
    }
    cr_assert(!rsi_safetensors_claim(file, "absent") &&
              !rsi_safetensors_at(file, RSI_COUNT(written)));
    rsi_safetensors_free(file);

    for (int64_t length = 0; length < (int64_t)size; length++) {
        problem = (rsi_problem){0};
        cr_assert_null(rsi_safetensors_parse("f", bytes, length, &problem));
        assert_contains(problem.text, length <= 8 ? "too short" : "truncated");
    }
    free(bytes);
}

/* What is wrong with a file of this header and so many bytes of data; "" if nothing is. */
static rsi_problem problem_with(const char *header, int64_t data_bytes)
{
    char bytes[512] = {(char)strlen(header)};
    int length = snprintf(bytes + 8, sizeof bytes - 8, "%s", header);
    cr_assert_lt(length, 256);
    rsi_problem problem = {0};
    rsi_safetensors *file = rsi_safetensors_parse("f", bytes, 8 + length + data_bytes, &problem);
    cr_assert_eq(problem.status, file ? RS_OK : RS_ERR_INVALID);
    rsi_safetensors_free(file);
    return problem;
}

#define ENTRY(name, dtype, shape, offsets)                                                         \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":" shape ",\"data_offsets\":" offsets "}"
#define ONE(dtype, shape, offsets) "{" ENTRY("a", dtype, shape, offsets) "}"
#define TWO(second, offsets)                                                                       \
    "{" ENTRY("a", "U8", "[4]", "[0,4]") "," ENTRY(second, "U8", "[4]", offsets) "}"

Test(safetensors, metadata_booleans_padding_and_any_order_are_welcome)
{
    const char *header = "{\"__metadata__\":{\"format\":\"pt\"}," ENTRY(
        "a", "BOOL", "[1]", "[4,5]") "," ENTRY("b", "F32", "[]", "[0,4]") "}   ";
    cr_assert_eq(problem_with(header, 5).status, RS_OK);
}

Test(safetensors, each_kind_of_malformed_file_is_named)
{
    static const struct {
        const char *header;
        int64_t data_bytes;
        const char *message;
    } files[] = {
        {"[]", 0, "does not begin with a JSON header"},
        {"{\"a\":", 0, "not valid JSON"},
        {"{\"\xff\":1}", 0, "not valid JSON"},
        {TWO("a", "[4,8]"), 8, "duplicate"},
        {"{\"a\":1}", 0, "tensor a lacks a dtype"},
        {ONE("F32", "[1]", "[0,4,8]"), 4, "two data offsets"},
        {ONE("C64", "[1]", "[0,8]"), 8, "unsupported dtype C64"},
        {ONE("F32", "1", "[0,4]"), 4, "shape that is malformed"},
        {ONE("F32", "[1.5]", "[0,4]"), 4, "shape that is malformed"},
        {ONE("F32", "[-1,-1]", "[0,4]"), 4, "shape that is malformed"},
        {ONE("F32", "[1,1,1,1,1,1,1,1,1]", "[0,4]"), 4, "over 8 dimensions"},
        {ONE("F32", "[4294967296,4294967296]", "[0,0]"), 0, "over 2^48 elements"},
        {ONE("F32", "[2]", "[0,4]"), 4, "is F32 [2], which is 8 bytes, but has offsets 0 to 4"},
        {ONE("F32", "[1]", "[-4,0]"), 4, "has offsets -4 to 0"},
        {ONE("F32", "[1]", "[4,0]"), 4, "has offsets 4 to 0"},
        {ONE("F32", "[1]", "[0,4]"), 1, "ends 3 bytes past the end"},
        {ONE("F32", "[1]", "[0,4]"), 6, "2 bytes follow the last tensor"},
        {TWO("b", "[2,6]"), 6, "tensor b overlaps another"},
        {TWO("b", "[5,9]"), 9, "tensor b follows bytes that no tensor owns"},
    };
    for (int i = 0; i < RSI_COUNT(files); i++) {
        rsi_problem problem = problem_with(files[i].header, files[i].data_bytes);
        assert_contains(problem.text, files[i].message);
    }
}

Test(safetensors, unsigned_integers_keep_their_values)
{
    static const char header[] = "{" ENTRY("a", "U16", "[2]", "[0,4]") "," ENTRY(
        "b", "U32", "[1]", "[4,8]") "," ENTRY("c", "U64", "[1]", "[8,16]") "}";
    char bytes[8 + sizeof header + 16] = {(char)(sizeof header - 1)};
    char *body = stpcpy(bytes + 8, header);
    memcpy(body, (uint8_t[16]){255, 255, 7, 0, 254, 255, 255, 255, 0, 0, 0, 0, 1}, 16);
    rsi_problem problem = {0};
    rsi_safetensors *file = rsi_safetensors_parse("f", bytes, body + 16 - bytes, &problem);
    cr_assert_not_null(file, "%s", problem.text);
    const rsi_stored *t = rsi_safetensors_at(file, 0);
    cr_assert(t[0].dtype == RS_I32 && t[1].dtype == RS_I64 && t[2].dtype == RS_I64);
    cr_assert_arr_eq(t[0].data, ((int32_t[]){65535, 7}), 8);
    cr_assert_arr_eq(t[1].data, &(int64_t){4294967294}, 8);
    cr_assert_arr_eq(t[2].data, &(int64_t){4294967296}, 8);
    rsi_safetensors_free(file);

    body[15] = (char)0x80;
    cr_assert_null(rsi_safetensors_parse("f", bytes, body + 16 - bytes, &problem));
    assert_contains(problem.text, "tensor c has a value of 2^63 or more");
}

Test(safetensors, other_files_of_a_checkpoint_are_recognised)
{
    static const char *const files[][2] = {
        {"{\n  \"metadata\": {\"total_size\": 8},\n  \"weight_map\": {}\n}", "sharded checkpoint"},
        {"{\"weight_map\":{\"a\":\"model-00001-of-00002.safetensors\"}}", "sharded checkpoint"},
        {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
        {"PK\3\4 archive/data.pkl", "torch.save"},
    };
    for (int i = 0; i < RSI_COUNT(files); i++) {
        rsi_problem problem = {0};
        cr_assert_null(
            rsi_safetensors_parse("f", files[i][0], (int64_t)strlen(files[i][0]), &problem));
        assert_contains(problem.text, files[i][1]);
    }
}
