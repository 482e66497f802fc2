/* The fuzz command: verify on random legal configurations. */
#include "fuzz.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct {
    const rsi_domains *domains;
    rsi_shard shard;
} campaign;

/* One cause usually fails many cases, so only the first of each class of finding is shrunk. */
static bool is_first_failure_of_its_class(rsi_batch *batch, const rsi_case *c)
{
    return rsi_db_integer(&batch->results,
                          "SELECT min(position) FROM cases"
                          " WHERE verdict IN ('fail', 'error') AND finding = ?",
                          "s", c->finding.text) == batch->done;
}

static void shrink(rsi_batch *batch, rsi_case *c)
{
    rsi_cli *cli = batch->cli;
    if (!batch->found || !rsi_integer_of(cli->options, "shrink") ||
        !is_first_failure_of_its_class(batch, c))
        return;
    rsi_wait_for_workers(batch);
    rs_scenario *s = c->scenario;
    int64_t run = c->run;
    if (rsi_shrink(s, ((const campaign *)batch->arg)->domains, c->finding.text, &cli->host)) {
        run = rsi_interrupted() ? 0 : rsi_cli_run(&cli->host, s, RSI_VERIFY, false, &cli->db).run;
        if (cli->problem.status != RS_ERR_SYSTEM) /* the error that was being shrunk */
            cli->problem = (rsi_problem){0};
    }
    char *command = rsi_command_for(s, RSI_VERIFY, cli->host.typed_as);
    if (!command)
        rsi_out_of_memory(&cli->problem);
    rsi_db_run(&batch->results,
               "UPDATE cases SET smallest = ? || ?, smallest_run = nullif(?, 0) WHERE position = ?",
               "ssii", command, rsi_integer_of(cli->options, "strict") ? " --strict" : "", run,
               batch->done);
    free(command);
}

/* For free(); NULL after Ctrl-C or a problem. */
static rs_scenario *draw(rsi_cli *cli, const campaign *all, int64_t position)
{
    rs_scenario *s = cli->problem.status ? NULL : rsi_copy_scenario(cli);
    if (s && rsi_draw_case(s, all->domains, rsi_integer_of(cli->options, "seed"),
                           rsi_shard_case(all->shard, position), &cli->problem))
        return s;
    free(s);
    return NULL;
}

static void make_case(rsi_batch *batch, int64_t position, rsi_case *c)
{
    rsi_cli *cli = batch->cli;
    c->scenario = draw(cli, batch->arg, position);
    if (c->scenario && !(c->name = rsi_command_for(c->scenario, RSI_VERIFY, cli->host.typed_as)))
        rsi_out_of_memory(&cli->problem);
}

static bool read_options(rsi_cli *cli)
{
    rsi_option *seed = rsi_option_find(cli->options, "seed");
    seed->help = "key of the draws, which include each case's own seed";
    rsi_add_option(cli, (rsi_option){"cases", "configurations to try", RSI_INT, .least = 1,
                                     .most = 1e6, .integer = 100});
    rsi_add_option(cli, (rsi_option){"max-ranks", "the most ranks to draw", RSI_INT, .least = 1,
                                     .most = RS_MAX_RANKS, .integer = 16});
    rsi_add_option(cli, (rsi_option){"shrink", "find the smallest command that still fails",
                                     RSI_SWITCH, .integer = true});
    rsi_add_list_option(cli);
    rsi_add_batch_options(cli);
    if (!rsi_read_arguments(cli, 0, 0))
        return false;
    seed->given = false;

    const rsi_option *ranks = rsi_option_find(cli->options, "ranks"),
                     *most = rsi_option_find(cli->options, "max-ranks");
    return !(ranks->given && most->given && ranks->integer > most->integer) ||
           rsi_reject(&cli->problem, "--ranks %" PRId64 " is above --max-ranks %" PRId64,
                      ranks->integer, most->integer);
}

static int try_cases(rsi_cli *cli, const campaign *all, int64_t count)
{
    /* A loaded file that does not fit what was drawn is the user's to mend. */
    return rsi_run_batch(&(rsi_batch){.cli = cli,
                                      .mode = RSI_VERIFY,
                                      .total = count,
                                      .make_case = make_case,
                                      .after_case = shrink,
                                      .arg = all,
                                      .errors_are_faults = !rsi_text_of(cli->options, "load")});
}

static int list_cases(rsi_cli *cli, const campaign *all, int64_t count)
{
    rs_scenario *s;
    for (int64_t i = 0; i < count && (s = draw(cli, all, i)); i++) {
        rsi_list_case(cli, s, RSI_VERIFY);
        free(s);
    }
    return RSI_EXIT_PASSED;
}

int rsi_fuzz(rsi_cli *cli)
{
    if (!rsi_take_scenario(cli) || !read_options(cli))
        return RSI_EXIT_PASSED;
    rsi_domains *domains =
        rsi_read_domains(cli->scenario, rsi_option_find(cli->options, "max-ranks"), &cli->problem);
    campaign all = {domains, rsi_read_shard(cli)};
    int64_t count = rsi_shard_size(all.shard, rsi_integer_of(cli->options, "cases"));
    int status = (rsi_list_asked(cli) ? list_cases : try_cases)(cli, &all, count);
    free(domains);
    return status;
}
