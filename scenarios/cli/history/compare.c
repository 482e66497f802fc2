/* The command that compares stored runs. */
#include <string.h>

#include "compare_runs.h"
#include "history.h"

int rsi_compare_command(rsi_cli *cli)
{
    rsi_add_option(cli, (rsi_option){"tolerance", "also pass if no two losses are further apart",
                                     RSI_REAL, .unset = true});
    rsi_add_switch(cli, "relative", "measure loss gaps relative to the larger loss");
    rsi_add_database_option(cli->options, &cli->problem);
    rsi_add_switch(cli, "json", "print JSON");
    if (!rsi_read_arguments(cli, 2, 2) || !rsi_open_to_read(cli))
        return RSI_EXIT_PASSED;

    const rsi_option *gap = rsi_option_find(cli->options, "tolerance");
    rsi_tolerance tolerance = {!gap->unset, rsi_integer_of(cli->options, "relative"), gap->real};
    int64_t a = rsi_run_named(cli, 0), b = rsi_run_named(cli, 1);
    json_t *comparison = rsi_compare_runs(&cli->db, a, b, tolerance);
    const char *result = rsi_text_in(comparison, "result");
    bool passed = strcmp(result, "equal") == 0 || strcmp(result, "close") == 0;
    if (rsi_integer_of(cli->options, "json"))
        rsi_print_json(&cli->db, stdout, json_incref(comparison));
    else if (comparison)
        rsi_print_comparison(&cli->db, cli->host.screen, comparison);
    json_decref(comparison);
    return passed ? RSI_EXIT_PASSED : RSI_EXIT_FINDING;
}
