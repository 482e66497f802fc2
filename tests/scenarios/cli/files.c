/* --load, --save and --db. */
#include <stdlib.h>

#include "driving.h"
#include "safetensors.h"

SUITE(files);

/* The dtype, the shape and the first few elements of a tensor in the file "saved". */
static rsi_phrase saved(const char *name)
{
    size_t size;
    const char *bytes = read_file("saved", &size);
    rsi_safetensors *file = rsi_safetensors_parse("saved", bytes, (int64_t)size, &(rsi_problem){0});
    const rsi_stored *tensor = rsi_safetensors_claim(file, name);
    cr_assert_not_null(tensor, "%s was not saved", name);
    rsi_phrase text = rsi_format("%s %s", rs_dtype_name(tensor->dtype),
                                 rsi_dims_text(tensor->shape.dims, tensor->shape.ndim).text);
    int64_t width = rs_dtype_size(tensor->dtype);
    for (int64_t i = 0; i < 8 && i * width < tensor->bytes; i++) {
        double aligned, value;
        memcpy(&aligned, tensor->data + i * width, (size_t)width);
        rs_convert(&value, RS_F64, &aligned, tensor->dtype, 1);
        rsi_append(text.text, sizeof text.text, " %g", value);
    }
    rsi_safetensors_free(file);
    return text;
}

#define ON_INPUT "run collective --ranks 2 --count 2 --load input --save saved"

Test(files, every_collective_turns_a_loaded_input_into_the_right_output)
{
    static const char *const outputs[][2] = {
        {"all-reduce", "f32 [2, 2] 4 6 4 6"},
        {"all-reduce --reduce-op avg", "f32 [2, 2] 2 3 2 3"},
        {"all-reduce --reduce-op product", "f32 [2, 2] 3 8 3 8"},
        {"all-reduce --reduce-op min", "f32 [2, 2] 1 2 1 2"},
        {"all-reduce --reduce-op max", "f32 [2, 2] 3 4 3 4"},
        {"reduce", "f32 [2, 2] 0 0 4 6"},
        {"reduce-scatter", "f32 [2, 1] 4 6"},
        {"broadcast", "f32 [2, 2] 3 4 3 4"},
        {"all-gather", "f32 [2, 4] 1 2 3 4 1 2 3 4"},
        {"gather", "f32 [2, 4] 0 0 0 0 1 2 3 4"},
        {"scatter", "f32 [2, 1] 3 4"},
        {"all-to-all", "f32 [2, 2] 1 3 2 4"},
        {"send-recv", "f32 [2, 2] 3 4 1 2"},
        {"barrier", "f32 [2, 2] 1 2 3 4"},
    };
    write_tensor_file("input", "input", RS_F32, RS_SHAPE(2, 2), (double[]){1, 2, 3, 4});
    for (int i = 0; i < RSI_COUNT(outputs); i++) {
        ranksim_ok(ON_INPUT " --root 1 --op %s", outputs[i][0]);
        rsi_phrase output = saved("output");
        cr_assert_str_eq(output.text, outputs[i][1]);
        ranksim_ok("run collective --ranks 7 --dtype bf16 --async --steps 2 --op %s",
                   outputs[i][0]);
        ranksim_ok("run collective --ranks %d --count %d --op %s", 1 + i % 2, i % 2 ? 0 : 3,
                   outputs[i][0]);
    }
}

Test(files, a_loaded_float_is_converted_and_an_integer_refused)
{
    for (rs_dtype dtype = RS_F64; dtype <= RS_F16; dtype++) {
        write_tensor_file("input", "input", dtype, RS_SHAPE(2, 2), (double[]){0.5, -2, 257, 259});
        ranksim_ok(ON_INPUT " --op barrier --dtype bf16");
        rsi_phrase output = saved("output");
        cr_assert_str_eq(output.text, "bf16 [2, 2] 0.5 -2 256 260");
    }
    write_tensor_file("input", "input", RS_I32, RS_SHAPE(2, 2), (double[]){1, 2, 3, 4});
    assert_refused(ranksim(ON_INPUT), 2, "input is i32, but the scenario needs floats");
}

Test(files, a_tensor_drawn_in_the_loop_is_loaded_step_by_step)
{
    static double tables[2][8000] = {{1, 2}, {3, 4}};
    write_tensor_file("input", "table", RS_F32, RS_SHAPE(2, 4, 2000), (double *)tables);
    cr_assert_eq(faulty("run records --steps 2 --load input --save saved").status, 0);
    rsi_phrase flat = saved("flat"), loss = saved("loss");
    cr_assert_str_eq(flat.text, "f32 [4, 2000] 3 4 0 0 0 0 0 0");
    cr_assert_str_eq(loss.text, "f64 [2] 1.5 1.5");
    assert_refused(faulty("run records --steps 3 --load input"), 2,
                   "holds 2 steps, but the run has 3");

    tables[0][5] = 100;
    write_tensor_file("input", "table", RS_F32, RS_SHAPE(4, 2000), tables[0]);
    assert_refused(faulty("run records --load input"), 2, "holds 100, which is outside 0..99");
}

Test(files, saved_parameters_can_be_loaded_to_train_on)
{
    ranksim_ok(SMALL " --lr 0.01 --save saved");
    rsi_phrase gradient = saved("input.grad");
    assert_contains(gradient.text, "f32 [1, 2, 12, 5, 5]");
    result got = ranksim_ok(SMALL " --lr 0.01 --load saved --save saved");
    assert_contains(got.out, "The loaded file has no input");
    ranksim_ok(SMALL " --lr 0.01 --steps 4");
    cr_assert_str_eq(
        sql("SELECT count(*), count(DISTINCT loss) FROM losses WHERE variant = 'parallel'"
            " AND (run, step) IN (VALUES (2, 1), (3, 4))"),
        "2|1");
}

Test(files, a_replaced_file_keeps_its_permissions)
{
    shell(": >saved; chmod 600 saved");
    ranksim_ok(SMALL " --save saved");
    cr_assert_str_eq(shell("find saved -size +0 -perm 600").out, "saved\n");
}

Test(files, saving_to_standard_output_keeps_what_else_is_there)
{
    cr_assert_eq(shell("{ echo first; \"$RANKSIM\" " SMALL " --save /dev/stdout; } >log").status,
                 0);
    cr_assert_str_eq(shell("grep -aoE 'first$|conv1.bias.grad\":|PASS' log").out,
                     "first\nconv1.bias.grad\":\nPASS\n");
}

Test(files, the_option_names_the_database_before_the_environment_does)
{
    shell("export RANKSIM_DB=ambient; \"$RANKSIM\" " SMALL " --db 'my db'");
    cr_assert_str_eq(shell("ls").out, "my db\n");
    shell("export RANKSIM_DB=ambient; \"$RANKSIM\" " SMALL);
    cr_assert_str_eq(shell("ls").out, "ambient\nmy db\n");
}
