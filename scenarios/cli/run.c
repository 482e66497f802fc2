/* The commands that take one scenario once. */
#include "cli.h"

static int list(rsi_cli *cli)
{
    if (rsi_read_arguments(cli, 0, 0))
        rsi_print_scenarios(cli, 0);
    return RSI_EXIT_PASSED;
}

rsi_scenario_request rsi_request_for(const rsi_host *host, const rs_scenario *scenario,
                                     rsi_mode mode)
{
    const rsi_options *options = &scenario->options;
    return (rsi_scenario_request){
        .mode = mode,
        .strict = rsi_integer_of(options, "strict"),
        .program = host->stored_as,
        .tag = rsi_text_of(options, "tag"),
        .save = rsi_text_of(options, "save"),
        .checkpoint = scenario->model_options ? rsi_text_of(options, "checkpoint") : NULL,
        .machine = &host->machine};
}

rsi_run_result rsi_cli_run(rsi_host *host, const rs_scenario *scenario, rsi_mode mode,
                           bool shows_steps, rsi_db *db)
{
    if (!rsi_host_prepare_to_run(host, db->problem))
        return (rsi_run_result){.verdict = RSI_ERROR};
    rsi_progress progress = rsi_progress_begin(shows_steps && host->interactive);
    rsi_scenario_request request = rsi_request_for(host, scenario, mode);
    request.monitor = rsi_host_monitor(&progress);
    rsi_run_result result = rsi_run_scenario(scenario, &request, db);
    rsi_progress_clear(&progress);
    return result;
}

static int run_once(rsi_cli *cli, rsi_mode mode)
{
    if (!rsi_take_scenario(cli))
        return RSI_EXIT_PASSED;
    rsi_add_option(
        cli,
        (rsi_option){"save", "write the parallel variant's last records as safetensors", RSI_FILE});
    if (cli->scenario->model_options)
        rsi_add_option(cli, (rsi_option){"checkpoint",
                                         "write all training state after the last step", RSI_FILE});
    rsi_add_storing_options(cli->options, &cli->problem);
    if (!rsi_read_arguments(cli, 0, 0) || !rsi_open_to_write(cli))
        return RSI_EXIT_PASSED;
    rsi_run_result result = rsi_cli_run(&cli->host, cli->scenario, mode, true, &cli->db);
    rsi_print_run(&cli->host, &cli->db, result.run, rsi_integer_of(cli->options, "json"), false);
    return rsi_exit_status(result.verdict);
}

static int run(rsi_cli *cli)
{
    return run_once(cli, RSI_RUN);
}

static int verify(rsi_cli *cli)
{
    return run_once(cli, RSI_VERIFY);
}

const rsi_command rsi_run_commands[] = {
    {"list", "", "List the scenarios", list},
    {"run", "SCENARIO [options]", "Run a scenario's variants, compare them and store the run", run},
    {"verify", "SCENARIO [options]",
     "Say whether a difference is a bug or rounding, and where it starts", verify},
    {0},
};
