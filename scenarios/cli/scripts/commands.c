/* torchrun and exec. */
#include <string.h>

#include "run_options.h"
#include "scripts.h"

static const rsi_option SHARED_OPTIONS[] = {
    {"max-steps", "end all ranks after this many updates", RSI_INT, RSI_OF_EVERY_RUN, .least = 1,
     .most = 1e15, .unset = true},
    {"device", "with cuda, each node has a virtual GPU for each of its ranks", RSI_CHOICE,
     RSI_OF_EVERY_RUN, .choices = "cpu|cuda/gpu"},
    {"stub", "packages that may be imported but refuse to run, as triton,apex", RSI_TEXT,
     RSI_OF_EVERY_RUN},
    {"verify", "say whether the script, unedited, computes what one rank would", RSI_SWITCH,
     RSI_OF_EVERY_RUN},
    {"reference-args", "with --verify, the script's arguments on one rank", RSI_TEXT,
     RSI_OF_EVERY_RUN, .holds_arguments = true},
    {"gradcheck", "with --verify, also check the gradient against finite differences", RSI_SWITCH,
     RSI_OF_EVERY_RUN},
    {"restart-at", "kill the job before this update, start it again, compare with an unbroken run",
     RSI_INT, RSI_OF_EVERY_RUN, .least = 2, .most = 10000, .unset = true},
    {"restart-args", "with --restart-at, more arguments for the second start", RSI_TEXT,
     RSI_OF_EVERY_RUN, .holds_arguments = true},
    {"accept", "findings that are meant, and become notes, as KIND[:PATTERN],...", RSI_TEXT,
     RSI_OF_EVERY_RUN},
};

static const rsi_option SCRIPT_OPTIONS[] = {
    {"restart-ranks", "with --restart-at, the world size of the second start", RSI_INT,
     RSI_OF_EVERY_RUN, .least = 1, .most = RS_MAX_RANKS, .unset = true},
    {"print-ranks", "the ranks whose output passes through, as 0,3 or all [0]", RSI_TEXT,
     RSI_OF_COMMAND},
    {"private", "ignored: each rank has its own copy of every package", RSI_TEXT, RSI_OF_COMMAND},
};

static void add_shared_options(rsi_cli *cli)
{
    rsi_add_run_options(cli->options, &cli->problem);
    rsi_apply_settings(cli->options, "reference=off", &cli->problem);
    for (int i = 0; i < RSI_COUNT(SHARED_OPTIONS); i++)
        rsi_option_add(cli->options, SHARED_OPTIONS[i], &cli->problem);
    rsi_add_storing_options(cli->options, &cli->problem);
    rsi_add_option(cli, (rsi_option){"junit", "also write the results as JUnit XML", RSI_FILE});
    cli->arguments.stop_at_word = true;
}

static void replace_word(char **words, int count, const char *old, char *with)
{
    for (int i = 0; i < count; i++)
        if (words[i] == old)
            words[i] = with;
}

/* The parser's short options take a value, and torchrun's -m takes none. So it is spelled out, and
 * put back if it turns out to be one of the script's arguments. */
static bool read_script_arguments(rsi_cli *cli)
{
    static char spelled_out[] = "--module";
    char *letter = NULL;
    for (int i = 1; i < cli->argc && !letter; i++)
        letter = strcmp(cli->argv[i], "-m") == 0 ? cli->argv[i] : NULL;
    replace_word(cli->argv, cli->argc, letter, spelled_out);
    bool fine = rsi_read_arguments(cli, 1, INT_MAX);
    replace_word(cli->arguments.words, cli->arguments.word_count, spelled_out, letter);
    return fine;
}

static int torchrun(rsi_cli *cli)
{
    add_shared_options(cli);
    rsi_option_find(cli->options, "reference")->help =
        "also run the script on one rank and compare with that";
    for (int i = 0; i < RSI_COUNT(SCRIPT_OPTIONS); i++)
        rsi_option_add(cli->options, SCRIPT_OPTIONS[i], &cli->problem);
    rsi_add_torchrun_options(cli);
    const rsi_options defaults = *cli->options;
    if (read_script_arguments(cli) && rsi_settle_torchrun_options(cli))
        rsi_hand_over_to_python(cli, &defaults);
    return RSI_EXIT_PASSED;
}

static int exec(rsi_cli *cli)
{
    add_shared_options(cli);
    rsi_option *ranks = rsi_option_find(cli->options, "ranks");
    rsi_option *reference = rsi_option_find(cli->options, "reference");
    ranks->help = "the node's virtual GPUs [as many as a launcher has ranks, or else 8]";
    ranks->unset = true;
    reference->help = "for torchrun only";
    const rsi_options defaults = *cli->options;
    if (!rsi_read_arguments(cli, 1, INT_MAX))
        return RSI_EXIT_PASSED;
    bool counts_gpus = rsi_integer_of(cli->options, "device");
    if ((ranks->given && !counts_gpus) || reference->integer)
        rsi_reject(&cli->problem, "exec takes no --%s, since its command decides on the ranks",
                   reference->integer ? reference->name : ranks->name);
    else
        rsi_hand_over_to_python(cli, &defaults);
    return RSI_EXIT_PASSED;
}

const rsi_command rsi_torch_commands[] = {
    {"torchrun", "[options] SCRIPT [arguments]",
     "Run a PyTorch script written for torchrun on virtual ranks", torchrun},
    {"exec", "[options] -- COMMAND [arguments]",
     "Run any launcher; the PyTorch processes under it become virtual ranks", exec},
    {0},
};
