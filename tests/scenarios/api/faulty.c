/* Scenarios that go wrong on request, for the tests of the API and the command line. */
#define RS_NO_MAIN
#include <math.h>
#include <ranksim.h>
#include <unistd.h>

/* ---- records: every kind of placement, and one fault from a chosen step on ---- */

static bool has_fault(rs_rank *r, const char *fault)
{
    return rs_step(r) >= rs_int(r, "from") && rs_chose(r, "fault", fault);
}

static rs_tensor *table(rs_rank *r)
{
    return rs_init_integers(rs_empty(r, RS_F32, RS_SHAPE(4, 2000)), "table", 100);
}

static void record_wholes(rs_rank *r)
{
    static const char *const names[] = {"copy", "shard", "slice", "partial", "flat", "grid"};
    while (rs_next_step(r)) {
        for (size_t i = 0; i < sizeof names / sizeof *names; i++)
            rs_record(r, names[i], table(r));
        rs_record(r, "loss", rs_full(r, RS_F32, RS_SCALAR, 1.5));
    }
}

static void misuse_the_bus(rs_rank *r, rs_tensor *x)
{
    rs_group *world = rs_world_group(r);
    bool odd_one = rs_rank_index(r) == 2;
    if (has_fault(r, "hang") && odd_one)
        rs_recv(x, world, 0);
    if (has_fault(r, "mismatch"))
        rs_all_reduce(rs_clone(x), world, odd_one ? RS_MAX : RS_SUM);
    if (has_fault(r, "race")) {
        rs_work *work = rs_all_reduce_async(x, world, RS_SUM);
        rs_record(r, "copy", x);
        rs_wait(work);
    }
    if (has_fault(r, "order")) {
        rs_group *groups[2];
        rs_work *works[2];
        for (int i = 0; i < 2; i++)
            groups[i] = rs_group_new(r, i ? "b" : "a", (int[]){0, 1, 2, 3}, 4);
        for (int i = 0; i < 2; i++)
            works[i] = rs_all_reduce_async(rs_clone(x), groups[i ^ odd_one], RS_SUM);
        for (int i = 0; i < 2; i++)
            rs_wait(works[i]);
    }
}

static void record_parts(rs_rank *r)
{
    rs_group *world = rs_world_group(r);
    rs_mesh *grid = rs_mesh_new(world, "rows,columns", (int[]){2, 2});
    int self = rs_rank_index(r);
    while (rs_next_step(r)) {
        rs_tensor *x = table(r);
        misuse_the_bus(r, x);
        if (self == 2 && has_fault(r, "check"))
            rs_check(r, false, "the count is %d", 7);
        if (self == 2 && has_fault(r, "invalid"))
            rs_matmul(x, x);
        if (self == 0 && has_fault(r, "slow"))
            usleep(1200000);

        rs_tensor *copy = rs_add_scalar(x, has_fault(r, "value"));
        if (has_fault(r, "nan"))
            rs_fill_(copy, NAN);
        if (self == 3 && has_fault(r, "drift"))
            rs_fill_(rs_slice(rs_slice(copy, 0, 3, 1), 1, 1999, 1), -1);
        if (!has_fault(r, "missing"))
            rs_record(r, "copy", copy);
        rs_fill_(copy, 0); /* a record keeps the value that it had */

        rs_tensor *shard = rs_slice(x, 1, self * 500, 500);
        bool forgets = has_fault(r, "unplaced") || (has_fault(r, "one-unplaced") && self == 1);
        rs_record(r, "shard", forgets ? rs_slice(x, 1, 0, 500) : rs_as_shard(shard, world, 1));

        /* Uneven, overlapping and empty. */
        int64_t first = (int[]){0, 5, 900, 1200}[self];
        int64_t length = (int[]){1000, 0, has_fault(r, "gap") ? 299 : 400, 800}[self];
        rs_record(r, "slice", rs_as_slice(rs_slice(x, 1, first, length), 1, first, 2000));

        rs_record(r, "partial", rs_as_partial(rs_mul_scalar(x, self - 1.25), world, RS_SUM));
        rs_tensor *flat =
            rs_slice(rs_reshape(x, RS_SHAPE(-1)), 0, self * 2001, self < 3 ? 2001 : 1997);
        rs_record(r, "flat", rs_as_flat_piece(flat, x, self * 2001));

        rs_tensor *term = rs_add_scalar(rs_slice(x, 0, self / 2 * 2, 2), -(self % 2));
        term = rs_as_shard(term, rs_mesh_axis(grid, 0), 0);
        rs_record(r, "grid", rs_as_partial(term, rs_mesh_axis(grid, 1), RS_MAX));
        rs_record(r, "loss", rs_as_partial(rs_full(r, RS_F32, RS_SCALAR, self), world, RS_AVG));
    }
}

static void compare_records(rs_scenario *s, rs_rank *r)
{
    if (rs_chose(r, "fault", "nan") && rs_switch(r, "allow-nan"))
        rs_allow_nonfinite(s, "copy");
    if (!rs_chose(r, "fault", "no-comparison"))
        rs_compare(s, "parts", "whole", rs_switch(r, "allow-nan") ? "!(copy)" : "*", 0, 0);
    if (rs_chose(r, "fault", "idle-pattern"))
        rs_compare(s, "parts", "whole", "typo*", 0, 0);
}

RS_SCENARIO(records, s, "A table, whole and in parts")
{
    rs_defaults(s, "steps=4");
    rs_limits(s, "ranks=4..4");
    rs_param_choice(s, "fault",
                    "off|value|gap|drift|missing|unplaced|one-unplaced|nan|no-comparison|"
                    "idle-pattern|hang|mismatch|race|order|check|invalid|slow",
                    "what goes wrong");
    rs_param_int(s, "from", 1, "the first step with the fault");
    rs_param_switch(s, "allow-nan", false, "expect NaN in the copy");
    rs_variant(s, "whole", record_wholes, "ranks=1");
    rs_variant(s, "parts", record_parts, "");
    rs_prepare(s, compare_records);
}

/* ---- criteria: the vector [100, 1], whose second element is off at one step ---- */

static void record_with_error(rs_rank *r)
{
    while (rs_next_step(r)) {
        rs_tensor *x = rs_full(r, RS_F64, RS_SHAPE(2), 100);
        rs_fill_(rs_slice(x, 0, 1, 1),
                 1 + (rs_step(r) == rs_int(r, "at") ? rs_real(r, "error") : 0));
        rs_record(r, "x", x);
    }
}

static void compare_by_choice(rs_scenario *s, rs_rank *r)
{
    int by = rs_choice(r, "by");
    if (by == 0 || by == RS_AFTER_FIRST_STEP) {
        rs_compare(s, "tested", "golden", "*", 0, 0);
        rs_compare(s, "tested", "golden", "x", 0.01, 0.5);
    }
    if (by >= RS_EACH_ELEMENT && by <= RS_AFTER_FIRST_STEP)
        rs_compare_by(s, "tested", "golden", "x", (rs_criterion)by, 0.02, 0.5);
    if (by > RS_AFTER_FIRST_STEP)
        rs_compare_accuracy(s, "tested", "benchmark", "golden", "x", rs_chose(r, "by", "l1"));
    if (rs_int(r, "wider-from")) {
        rs_compare(s, "tested", "golden", "x", 0, 7);
        rs_compare_from(s, rs_int(r, "wider-from"));
    }
}

RS_SCENARIO(criteria, s, "One error under each criterion")
{
    rs_defaults(s, "ranks=1 steps=4");
    rs_param_choice(s, "by", "largest|element|mean|after-first|l0|l1", "the criterion");
    rs_param_real(s, "error", 0, "the error");
    rs_param_int(s, "at", 1, "its step");
    rs_param_int(s, "wider-from", 0, "the first step of a wider bound");
    rs_variant(s, "golden", record_with_error, "error=0");
    rs_variant(s, "benchmark", record_with_error, "error=1");
    rs_variant(s, "tested", record_with_error, "");
    rs_prepare(s, compare_by_choice);
}

/* ---- ahead: rank 0 needs, in its first step, a message that rank 1 sends in its last ---- */

static void run_ahead(rs_rank *r)
{
    rs_group *world = rs_world_group(r);
    while (rs_next_step(r)) {
        rs_tensor *message = rs_full(r, RS_F32, RS_SCALAR, (double)rs_step(r));
        rs_record(r, "loss", message);
        if (rs_rank_index(r) == 0 && rs_step(r) == 1 && rs_group_size(world) > 1)
            rs_recv(message, world, 1);
        if (rs_rank_index(r) == 1 && rs_step(r) == rs_int(r, "steps"))
            rs_send(message, world, 0);
    }
}

RS_SCENARIO(ahead, s, "A rank that runs ahead of another")
{
    rs_defaults(s, "ranks=2 steps=5");
    rs_variant(s, "one", run_ahead, "ranks=1");
    rs_variant(s, "two", run_ahead, "");
    rs_compare(s, "two", "one", "loss", 0, 0);
}

/* ---- lazy: a model made in the first step, and a tensor carried from step to step ---- */

static void transposes_wrongly(rs_node *node, rs_tensor *dy)
{
    rs_add_grad(node, 0, rs_transpose(dy, 0, 1));
}

static void train_lazily(rs_rank *r)
{
    rs_module *net = NULL;
    rs_optim *optim = NULL;
    rs_tensor *x = rs_randn(r, "x", RS_SHAPE(4, 3));
    while (rs_next_step(r)) {
        if (!net) {
            net = rs_nn_linear(r, "fc", 3, 3);
            optim = rs_adam(net, 0.1);
        }
        if (!rs_chose(r, "fault", "module") && rs_step(r) == 1)
            rs_keep_module(net);
        if (!rs_chose(r, "fault", "module") && !rs_chose(r, "fault", "optimizer"))
            rs_keep_optim(optim);
        x = rs_mul_scalar(x, 0.9);
        x = rs_chose(r, "fault", "tensor") ? x : rs_keep(x);

        rs_tensor *y = rs_forward(net, x);
        if (rs_chose(r, "fault", "backward"))
            y = rs_track(y, "mine", RS_TENSORS(y), transposes_wrongly);
        rs_zero_grad(optim);
        rs_backward(rs_mse_loss(y, x));
        rs_optim_step(optim);
        rs_record_params(r, net);
    }
}

RS_SCENARIO(lazy, s, "Handles that must outlive their step")
{
    rs_defaults(s, "ranks=1 steps=3");
    rs_param_choice(s, "fault", "off|tensor|module|optimizer|backward", "what goes wrong");
    rs_variant(s, "only", train_lazily, "");
}

/* ---- mistakes: each --number is another mistake in a declaration or in its use ---- */

static void check_the_file(rs_rank *r)
{
    int64_t size;
    const uint8_t *bytes = rs_file(r, "text", &size);
    rs_check(r, !bytes || (size == 2 && bytes[1] == 'k'), "the file is not ok");
}

static void make_mistake(rs_scenario *s, rs_rank *r)
{
    switch (rs_int(r, "number")) {
    case 1: rs_param_int(s, "steps", 1, ""); break;
    case 2: rs_param_int(s, "Batch Size", 1, ""); break;
    case 3: rs_param_real(s, "rate", NAN, ""); break;
    case 4: rs_param_shape(s, "shape", "2by3", ""); break;
    case 5: rs_param_choice(s, "kind", "", ""); break;
    case 6: rs_defaults(s, "step=3"); break;
    case 7: rs_limits(s, "number=many"); break;
    case 8: rs_variant(s, "only", check_the_file, ""); break;
    case 9: rs_variant(s, "other", NULL, ""); break;
    case 10: rs_variant(s, "other", check_the_file, "ranks=0"); break;
    case 11: rs_compare(s, "only", "absent", "*", 0, 0); break;
    case 12: rs_compare(s, "only", "only", "*", 0, 0); break;
    case 13: rs_compare(s, "only", "only", "*", -1, 0); break;
    case 14: rs_compare_by(s, "only", "only", "*", (rs_criterion)9, 0, 0); break;
    case 15: rs_compare_accuracy(s, "only", "only", "only", "*", 2); break;
    case 16: rs_real(r, "number"); break;
    case 17: rs_chose(r, "dtype", "f128"); break;
    case 18: rs_next_step(r); break;
    case 19: rs_compare_from(s, 2); break;
    case 20:
        rs_compare(s, "only", "only", "*", 0, 0);
        rs_compare_from(s, -1);
        break;
    case 21:
        rs_compare_by(s, "only", "only", "*", RS_MEAN_OVER_STEPS, 0, 0);
        rs_compare_from(s, 2);
        break;
    default: break;
    }
}

RS_SCENARIO(mistakes, s, "Mistakes of a scenario's author")
{
    rs_param_int(s, "number", 0, "which mistake");
    rs_param_file(s, "text", "a file that says ok");
    rs_variant(s, "only", check_the_file, "");
    rs_prepare(s, make_mistake);
}

RS_SCENARIO(no_variant, s, "Declares nothing")
{
}

int main(int argc, char **argv)
{
    static const rs_scenario_entry *const scenarios[] = {
        &rs_scenario_records,  &rs_scenario_criteria, &rs_scenario_ahead,
        &rs_scenario_mistakes, &rs_scenario_lazy,     &rs_scenario_no_variant};
    return rs_main(argc, argv, scenarios, (int)(sizeof scenarios / sizeof scenarios[0]));
}
