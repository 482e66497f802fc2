#include "run_options.h"

#include "arithmetic.h"

enum { RANKS, ORDER, ROUND, CHECK_EVERY, REFERENCE, JOBS, SHUFFLE, TRACE, TRACE_LIMIT, MAX_MEMORY };

static const rsi_option RUN_OPTIONS[] = {
    [RANKS] = {"ranks", "ranks of the parallel variant", RSI_INT, .least = 1, .most = RS_MAX_RANKS,
               .integer = 4, .fuzz = "1..9|1..16"},
    [ORDER] = {"order", "order of floating-point reductions", RSI_CHOICE,
               .choices = "rank|ring|tree|gloo", .integer = RS_ORDER_RING},
    [ROUND] = {"round", "round a reduction at every hop, or once", RSI_CHOICE,
               .choices = "hop|once"},
    [CHECK_EVERY] = {"check-every", "compare tensors every Nth step and the last; 0: the last only",
                     RSI_INT, .integer = 1},
    [REFERENCE] = {"reference", "also run the reference and compare with it", RSI_SWITCH,
                   .integer = true},
    [JOBS] = {"jobs", "ranks running at once; changes no result [the cores]", RSI_INT, .least = 1,
              .most = RS_MAX_JOBS, .unset = true},
    [SHUFFLE] = {"shuffle", "perturb the schedule with this seed; changes no result", RSI_INT,
                 .unset = true},
    [TRACE] = {"trace", "keep events for the trace command", RSI_SWITCH},
    [TRACE_LIMIT] = {"trace-limit", "how many events to keep, the latest", RSI_INT, .least = 1,
                     .most = 1e7, .integer = 200000},
    [MAX_MEMORY] = {"max-memory", "for tensors: GiB, or as in 512M [nine tenths of the machine's]",
                    RSI_REAL, .least = 1e-6, .most = 1e6, .in_gib = true, .unset = true},
};

void rsi_add_run_options(rsi_options *options, rsi_problem *problem)
{
    for (int i = 0; i < RSI_COUNT(RUN_OPTIONS); i++) {
        rsi_option option = RUN_OPTIONS[i];
        option.scope = RSI_OF_EVERY_RUN;
        rsi_option_add(options, option, problem);
    }
}

rsi_run_choices rsi_read_run_options(const rsi_options *options)
{
    const rsi_option *at = rsi_option_find(options, RUN_OPTIONS[0].name); /* the rest follow it */
    rsi_run_settings settings = {
        .order = (rs_order)at[ORDER].integer,
        .rounding = (rs_rounding)at[ROUND].integer,
        .check_every = at[CHECK_EVERY].integer,
        .jobs = at[JOBS].unset ? 0 : (int)at[JOBS].integer,
        .shuffled = !at[SHUFFLE].unset,
        .shuffle_seed = at[SHUFFLE].integer,
        .trace_limit = at[TRACE].integer ? at[TRACE_LIMIT].integer : 0,
        .max_memory = at[MAX_MEMORY].unset ? 0 : (int64_t)(at[MAX_MEMORY].real * (1 << 30)),
    };
    return (rsi_run_choices){(int)at[RANKS].integer, at[REFERENCE].integer, settings};
}
