/* The command that compares stored runs. */
#include <string.h>

#include "compare_runs.h"
#include "history.h"

static void add_options(rsi_cli *cli)
{
    rsi_add_option(cli, (rsi_option){"tolerance", "also pass if no two losses are further apart",
                                     RSI_REAL, .unset = true});
    rsi_add_switch(cli, "relative", "measure loss gaps relative to the larger loss");
    rsi_add_option(cli, (rsi_option){"tensor-tolerance",
                                     "close needs every tensor within this, in relative norm",
                                     RSI_REAL, .unset = true});
    rsi_add_switch(cli, "batch", "compare all runs of two tags, paired by their options");
    rsi_add_database_option(cli->options, &cli->problem);
    rsi_add_switch(cli, "json", "print JSON");
}

static rsi_tolerance tolerance_asked(const rsi_options *options)
{
    const rsi_option *loss = rsi_option_find(options, "tolerance");
    const rsi_option *tensor = rsi_option_find(options, "tensor-tolerance");
    return (rsi_tolerance){.of_losses = !loss->unset,
                           .relative = rsi_integer_of(options, "relative"),
                           .loss_gap = loss->real,
                           .of_tensors = !tensor->unset,
                           .tensor_distance = tensor->real};
}

/* A tag names only its latest run, which is easily taken for the whole batch. */
static void count_namesakes(rsi_cli *cli, json_t *facts, const char *word)
{
    bool by_tag = strcmp(rsi_text_in(facts, "tag"), word) == 0;
    int64_t others = by_tag ? rsi_runs_with_tag(&cli->db, word) - 1 : 0;
    rsi_json_put(&cli->db, facts, "runs_left_out", json_integer(others));
}

static json_t *compare_two_runs(rsi_cli *cli, rsi_tolerance tolerance)
{
    int64_t a = rsi_run_named(cli, 0), b = rsi_run_named(cli, 1);
    json_t *comparison = rsi_compare_runs(&cli->db, a, b, tolerance);
    if (comparison) {
        count_namesakes(cli, json_object_get(comparison, "a"), cli->arguments.words[0]);
        count_namesakes(cli, json_object_get(comparison, "b"), cli->arguments.words[1]);
    }
    return comparison;
}

int rsi_compare_command(rsi_cli *cli)
{
    add_options(cli);
    if (!rsi_read_arguments(cli, 2, 2) || !rsi_open_to_read(cli))
        return RSI_EXIT_PASSED;

    bool batch = rsi_integer_of(cli->options, "batch");
    rsi_tolerance tolerance = tolerance_asked(cli->options);
    json_t *comparison = batch ? rsi_compare_batches(&cli->db, cli->arguments.words[0],
                                                     cli->arguments.words[1], tolerance)
                               : compare_two_runs(cli, tolerance);
    bool passed = rsi_comparison_passed(comparison);
    if (rsi_integer_of(cli->options, "json"))
        rsi_print_json(&cli->db, stdout, json_incref(comparison));
    else if (!cli->problem.status && batch)
        rsi_print_batch_comparison(cli->host.screen, comparison);
    else if (!cli->problem.status)
        rsi_print_comparison(&cli->db, cli->host.screen, comparison);
    json_decref(comparison);
    return passed ? RSI_EXIT_PASSED : RSI_EXIT_FINDING;
}
