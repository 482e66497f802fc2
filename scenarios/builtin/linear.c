/* A column- or row-parallel linear layer in each of its forms, against one plain layer. */
#include <math.h>

#include "bounds.h"
#include "fp8_options.h"
#include "option_checks.h"

enum { WHOLE = 3 }; /* in place of a dimension of [seq, batch, features] that the ranks cut */

static rs_tensor *activation(rs_rank *r, const char *features, int cut)
{
    rs_shape shape = RS_SHAPE(rs_int(r, "seq"), rs_int(r, "batch"), rs_int(r, features));
    if (cut == WHOLE)
        return rs_empty(r, rs_default_dtype(r), shape);
    shape.dims[cut] /= rs_int(r, "ranks");
    return rs_as_shard(rs_empty(r, rs_default_dtype(r), shape), rs_world_group(r), cut);
}

static void run(rs_rank *r, rs_module *layer, rs_fp8 *fp8, int input_cut, int output_cut)
{
    bool positive = rs_chose(r, "data", "positive");
    rs_tensor *x = activation(r, "in", input_cut), *dy = activation(r, "out", output_cut);
    rs_requires_grad(positive ? rs_init_uniform(x, "input", 0, 1)
                              : rs_init_normal(x, "input", 0, 1));
    dy =
        positive ? rs_init_constant(dy, "output.grad", 1) : rs_init_normal(dy, "output.grad", 0, 1);
    for (int i = 0; i < rs_param_count(layer); i++)
        rs_init_normal(rs_param_at(layer, i), NULL, 0, rs_real(r, "std"));
    rs_group *world = rs_world_group(r);

    while (rs_next_step(r)) {
        rs_clear_grad(x);
        for (int i = 0; i < rs_param_count(layer); i++)
            rs_clear_grad(rs_param_at(layer, i));
        rs_tensor *y = rs_forward(layer, x), *loss = rs_dot(rs_detach(y), dy);
        rs_record(r, "output", output_cut == WHOLE ? y : rs_as_shard(y, world, output_cut));
        rs_record(r, "loss", output_cut == WHOLE ? loss : rs_as_partial(loss, world, RS_SUM));
        rs_backward_with(y, dy);
        rs_record(r, "input.grad", rs_grad(x));
        rs_record_params(r, layer);
        for (int slot = RS_FP8_INPUT; fp8 && slot <= RS_FP8_GRAD; slot++)
            rs_record(r, (const char *[]){"input.scale", "weight.scale", "output.grad.scale"}[slot],
                      rs_full(r, RS_F32, RS_SCALAR, rs_fp8_scale(fp8, (rs_fp8_slot)slot)));
    }
}

static rs_tensor *plain_forward(rs_module *self, rs_tensor *x)
{
    rs_fp8 *fp8 = *(rs_fp8 **)rs_module_state(self);
    rs_tensor *weight = rs_param_at(self, 0),
              *bias = rs_param_count(self) > 1 ? rs_param_at(self, 1) : NULL;
    return fp8 ? rs_fp8_linear(x, weight, bias, fp8) : rs_linear(x, weight, bias);
}

static void single(rs_rank *r)
{
    rs_fp8 *fp8 = fp8_from_options(r, NULL);
    rs_module *layer = rs_module_new(r, "", plain_forward, &fp8, sizeof(rs_fp8 *));
    rs_add_param(layer, "weight",
                 rs_empty(r, rs_default_dtype(r), RS_SHAPE(rs_int(r, "out"), rs_int(r, "in"))));
    if (rs_switch(r, "bias"))
        rs_add_param(layer, "bias", rs_empty(r, rs_default_dtype(r), RS_SHAPE(rs_int(r, "out"))));
    run(r, layer, fp8, WHOLE, WHOLE);
}

/* What the caller of a layer with skip_bias_add has to do. */
static rs_tensor *add_skipped_bias(rs_module *self, rs_tensor *x)
{
    rs_rank *r = rs_rank_of(x);
    rs_tensor *y = rs_forward(rs_child_at(self, 0), x), *bias = rs_param_at(self, 1);
    if (rs_switch(r, "gather-output"))
        bias = rs_gather_across(bias, rs_world_group(r), 0);
    if (rs_chose(r, "style", "row") && rs_switch(r, "sequence-parallel"))
        bias = rs_copy_across(bias, rs_world_group(r));
    return rs_add(y, bias);
}

static unsigned flag(rs_rank *r, const char *option, bool when, rs_linear_flag value)
{
    return rs_switch(r, option) == when ? value : 0;
}

static void parallel(rs_rank *r)
{
    bool column = rs_chose(r, "style", "column");
    unsigned flags = flag(r, "sequence-parallel", true, RS_SEQUENCE_PARALLEL) |
                     flag(r, "fused", true, RS_FUSED) | flag(r, "bias", false, RS_NO_BIAS) |
                     flag(r, "skip-bias-add", true, RS_SKIP_BIAS_ADD) |
                     flag(r, "gather-output", true, RS_GATHER_OUTPUT) |
                     flag(r, "input-is-parallel", false, RS_SPLIT_INPUT) |
                     (rs_chose(r, "form", "te") ? RS_KEEP_GATHERED : 0);
    rs_fp8 *fp8 = fp8_from_options(r, rs_world_group(r));
    rs_module *layer = (column ? rs_nn_column_linear_with : rs_nn_row_linear_with)(
        r, "", rs_int(r, "in"), rs_int(r, "out"), rs_world_group(r), flags, fp8);
    if (rs_switch(r, "skip-bias-add") && rs_switch(r, "bias")) {
        rs_module *caller = rs_module_new(r, "", add_skipped_bias, NULL, 0);
        rs_add_child(caller, layer);
        layer = caller;
    }
    int outside = flags & RS_SEQUENCE_PARALLEL ? 0 : WHOLE,
        inside = flags & (RS_GATHER_OUTPUT | RS_SPLIT_INPUT) ? WHOLE : 2;
    run(r, layer, fp8, column ? outside : inside, column ? inside : outside);
}

/* Returns whether the layer takes or gives all the features, which only Megatron's form can. */
static bool check_options(rs_rank *r)
{
    bool column = rs_chose(r, "style", "column"), gathers = rs_switch(r, "gather-output"),
         splits = !rs_switch(r, "input-is-parallel");
    const char *whole = gathers ? "--gather-output" : "--no-input-is-parallel";
    if (column ? splits : gathers)
        rs_fail(r, "%s is for --style %s", column ? "--no-input-is-parallel" : "--gather-output",
                column ? "row" : "column");
    if ((gathers || splits) && (rs_switch(r, "sequence-parallel") || rs_chose(r, "form", "te")))
        rs_fail(r, "%s and %s exclude each other", whole,
                rs_chose(r, "form", "te") ? "--form te" : "--sequence-parallel");
    require_multiple(r, column ? "out" : "in", "--ranks", rs_int(r, "ranks"));
    if (rs_switch(r, "sequence-parallel"))
        require_multiple(r, "seq", "--ranks", rs_int(r, "ranks"));
    return gathers || splits;
}

static double mean_gradient(rs_rank *r)
{
    rs_scope_begin(r);
    rs_tensor *loaded = rs_loaded(r, "output.grad");
    double mean = rs_numel(loaded) ? rs_item(rs_mean(loaded)) : rs_chose(r, "data", "positive");
    rs_scope_end(r, NULL);
    return isfinite(mean) ? fabs(mean) : 0;
}

/* A sum's error scales with its terms even where they cancel, so each bound has an atol. */
static void compare(rs_scenario *s, rs_rank *r, const char *variant, const char *against,
                    double operand_error)
{
    double tokens = (double)rs_int(r, "seq") * (double)rs_int(r, "batch"),
           in = (double)rs_int(r, "in"), out = (double)rs_int(r, "out");
    /* Each rank rounds its product and its hop; the bias and the reference round once each. */
    double bound =
        operand_error + rounding_bound(rs_default_dtype(r), 2 * (double)rs_int(r, "ranks") + 2,
                                       fmax(tokens, fmax(in, out)));
    /* A sum's typical size is the root of its number of terms, times the operands' sizes. */
    double x = typical_size(r, "input", 1), w = typical_size(r, "weight", rs_real(r, "std")),
           dy = typical_size(r, "output.grad", 1);
    double y = rounding_size(r, sqrt(in) * x * w + typical_size(r, "bias", rs_real(r, "std")));
    /* Every token has the weights' rounding error, so a gradient's mean adds it up in full. */
    double loss = y * sqrt(out) * (sqrt(tokens) * dy + tokens * mean_gradient(r));
    rs_compare(s, variant, against, "*", 0, 0); /* parameters and FP8 scales */
    rs_compare(s, variant, against, "output", bound, bound * y);
    rs_compare(s, variant, against, "loss", bound, bound * loss);
    rs_compare(s, variant, against, "input.grad", bound,
               bound * rounding_size(r, sqrt(out) * dy * w));
    rs_compare(s, variant, against, "@(weight|bias).grad", bound,
               bound * rounding_size(r, sqrt(tokens) * dy * fmax(x, 1)));
}

static void prepare(rs_scenario *s, rs_rank *r)
{
    static const struct {
        const char *name, *settings;
        bool te, fused;
    } forms[] = {
        {.name = "megatron", .settings = "form=megatron fused=off"},
        {.name = "te", .settings = "form=te fused=off", .te = true},
        {.name = "te-fused", .settings = "form=te fused=on", .te = true, .fused = true},
    };
    bool megatron_only = check_options(r), te = rs_chose(r, "form", "te"),
         fused = rs_switch(r, "fused");

    /* Blocks that a shard's edge cuts get other scales than on one rank; all others agree. */
    rs_dtype operands = prepare_fp8(s, r);
    int64_t block = fp8_block_side(r);
    int64_t shard = rs_int(r, rs_chose(r, "style", "column") ? "out" : "in") / rs_int(r, "ranks");
    bool cuts_blocks = operands != rs_default_dtype(r) && rs_int(r, "ranks") > 1 && shard % block;
    double operand_error = cuts_blocks ? 2 * rs_dtype_epsilon(operands) : 0;

    for (size_t i = 0; i < sizeof forms / sizeof *forms; i++) {
        if ((forms[i].te == te && forms[i].fused == fused) || (forms[i].te && megatron_only))
            continue;
        rs_variant(s, forms[i].name, parallel, forms[i].settings);
        compare(s, r, forms[i].name, "single", operand_error);
        compare(s, r, forms[i].name, "parallel", 0);
        if (rs_real(r, "allclose") > 0) /* MindSpeed's own check */
            rs_compare_by(s, forms[i].name, "parallel", "@(output|weight.grad)", RS_EACH_ELEMENT,
                          rs_real(r, "allclose"), rs_real(r, "allclose"));
    }
    rs_variant(s, "parallel", parallel, "");
    compare(s, r, "parallel", "single", operand_error);
}

RS_SCENARIO(linear, s, "A tensor-parallel linear layer, in all its forms, against a plain one")
{
    rs_param_choice(s, "style", "column|row",
                    "whether the ranks cut the output or the input features");
    rs_param_choice(s, "form", "megatron|te",
                    "gather the input again in backward, or (te) keep it");
    rs_param_switch(s, "sequence-parallel", false, "cut the sequence outside the layer");
    rs_param_switch(s, "fused", false,
                    "cut the work into chunks, and overlap transfers with products");
    rs_param_switch(s, "bias", false, "add a bias");
    rs_param_switch(s, "skip-bias-add", false, "leave adding the bias to the caller");
    rs_param_switch(s, "gather-output", false, "a column layer gives all the features");
    rs_param_switch(s, "input-is-parallel", true, "a row layer takes only its own features");
    rs_param_int(s, "seq", 48, "sequence length");
    rs_param_int(s, "batch", 4, "batch size");
    rs_param_int(s, "in", 240, "input features");
    rs_param_int(s, "out", 240, "output features");
    rs_param_real(s, "std", 0.02, "standard deviation of the parameters");
    rs_param_choice(s, "data", "normal|positive",
                    "positive: a uniform input and a gradient of ones");
    rs_param_real(s, "allclose", 0, "if above 0, rtol and atol for each element between the forms");
    declare_fp8(s);
    rs_limits(s, "seq=1..1e9 batch=1..1e9 in=1..1e9 out=1..1e9");
    rs_fuzz_ranges(s, "seq=1..18 batch=1..3 in=1..48 out=1..48 std=0.02|0.5");

    rs_variant(s, "single", single, "ranks=1");
    rs_prepare(s, prepare);
}
