/* The torchrun command: it checks the options and hands the process over to Python, where
 * scenarios/torch/ranksim/_launch.py goes on. */
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli.h"
#include "request.h"
#include "run_options.h"

/* The current folder leaves the search path, as it would for a script. */
static const char BOOTSTRAP[] = "import sys\n"
                                "sys.path[:] = [sys.argv.pop(1)] + [p for p in sys.path if p]\n"
                                "if sys.version_info < (3, 10):\n"
                                "    sys.stderr.write('ranksim: torchrun needs Python 3.10 or "
                                "later, not %d.%d\\n' % sys.version_info[:2])\n"
                                "    sys.exit(2)\n"
                                "from ranksim._launch import main\n"
                                "sys.exit(main())";

static const rsi_option OWN_OPTIONS[] = {
    {"module", "SCRIPT is a module's name, as for python -m", RSI_SWITCH, RSI_OF_EVERY_RUN},
    {"private", "installed packages of which each rank gets its own copy, as a,b", RSI_TEXT,
     RSI_OF_EVERY_RUN},
    {"print-ranks", "the ranks whose output passes through, as 0,3 or all", RSI_TEXT,
     RSI_OF_COMMAND, .text = "0"},
};

/* torchrun's own, so that a command line can be kept. They go no further than this file. */
static const rsi_option TORCHRUN_OPTIONS[] = {
    {"nproc-per-node", "the same as --ranks", RSI_INT, .least = 1, .most = RS_MAX_RANKS,
     .unset = true},
    {"nnodes", "only 1", RSI_INT, .least = 1, .most = 1, .unset = true},
    {"node-rank", "ignored", RSI_INT, .unset = true},
    {"standalone", "ignored", RSI_SWITCH},
    {"master-addr", "ignored", RSI_TEXT},
    {"master-port", "ignored", RSI_TEXT},
    {"rdzv-backend", "ignored", RSI_TEXT},
    {"rdzv-endpoint", "ignored", RSI_TEXT},
    {"rdzv-id", "ignored", RSI_TEXT},
    {"max-restarts", "ignored", RSI_INT, .unset = true},
};

typedef struct {
    char library[2 * PATH_MAX], packages[2 * PATH_MAX];
} python_side;

static void add_options(rsi_cli *cli)
{
    rsi_add_run_options(cli->options, &cli->problem);
    rsi_apply_settings(cli->options, "reference=off jobs=1", &cli->problem);
    rsi_option_find(cli->options, "reference")->help =
        "also run the script on one rank and compare with that";
    rsi_option_find(cli->options, "jobs")->help = "ignored: Python ranks run one at a time";
    for (int i = 0; i < RSI_COUNT(OWN_OPTIONS); i++)
        rsi_option_add(cli->options, OWN_OPTIONS[i], &cli->problem);
    rsi_add_storing_options(cli->options, &cli->problem);
    for (int i = 0; i < RSI_COUNT(TORCHRUN_OPTIONS); i++)
        rsi_add_option(cli, TORCHRUN_OPTIONS[i]);
}

static void replace_word(char **words, int count, const char *old, char *with)
{
    for (int i = 0; i < count; i++)
        if (words[i] == old)
            words[i] = with;
}

/* The parser's short options take a value, and torchrun's -m takes none. So it is spelled out, and
 * put back if it turns out to be one of the script's arguments. */
static bool read_arguments(rsi_cli *cli)
{
    static char spelled_out[] = "--module";
    char *letter = NULL;
    for (int i = 1; i < cli->argc && !letter; i++)
        letter = strcmp(cli->argv[i], "-m") == 0 ? cli->argv[i] : NULL;
    replace_word(cli->argv, cli->argc, letter, spelled_out);
    cli->arguments.stop_at_word = true;
    bool fine = rsi_read_arguments(cli, 1, INT_MAX);
    replace_word(cli->arguments.words, cli->arguments.word_count, spelled_out, letter);
    return fine;
}

static bool settle_ranks(rsi_cli *cli)
{
    rsi_option *ranks = rsi_option_find(cli->options, "ranks");
    const rsi_option *processes = rsi_option_find(cli->options, "nproc-per-node");
    if (processes->given && ranks->given && processes->integer != ranks->integer)
        return rsi_reject(&cli->problem, "--ranks and --nproc-per-node disagree; give one of them");
    if (processes->given)
        ranks->integer = processes->integer;
    return true;
}

static bool is_installed_in(python_side *side, const char *folder, const char *to_prefix)
{
    snprintf(side->library, sizeof side->library, "%s/%s/%s/libranksim-core.so", folder, to_prefix,
             RSI_INSTALLED_LIBRARIES);
    snprintf(side->packages, sizeof side->packages, "%s/%s/%s", folder, to_prefix,
             RSI_INSTALLED_PACKAGES);
    return access(side->library, R_OK) == 0;
}

/* In the build tree, in the prefix that the program is in, or in the one it was built for. */
static bool find_python_side(python_side *side, rsi_problem *problem)
{
    char folder[PATH_MAX];
    if (!realpath("/proc/self/exe", folder))
        return rsi_file_problem(problem, "find", "the program's own file");
    *strrchr(folder, '/') = '\0';
    snprintf(side->library, sizeof side->library, "%s/scenarios/torch/libranksim-core.so", folder);
    snprintf(side->packages, sizeof side->packages, "%s", RSI_SOURCE_PACKAGES);
    return access(side->library, R_OK) == 0 ||
           is_installed_in(side, folder, RSI_PREFIX_FROM_PROGRAM) ||
           is_installed_in(side, RSI_PREFIX, ".") ||
           rsi_reject(problem, "torchrun cannot find libranksim-core.so; build it with `./dev "
                               "build`, or install it with `meson install`");
}

/* A command line with `defaults`, or else the script's arguments alone, quoted for a shell. For
 * free(); NULL when out of memory. */
static char *quoted_words(const rsi_cli *cli, const rsi_options *defaults)
{
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    if (!out)
        return NULL;
    if (defaults) {
        rsi_print_quoted(out, cli->host.stored_as);
        fputs(" torchrun", out);
        rsi_print_arguments(out, cli->options, defaults);
    }
    for (int i = defaults ? 0 : 1; i < cli->arguments.word_count; i++) {
        fputs(ftell(out) ? " " : "", out);
        rsi_print_quoted(out, cli->arguments.words[i]);
    }
    if (fclose(out) == 0)
        return text;
    free(text);
    return NULL;
}

/* The script, its arguments and the options of every run, as JSON for free(); or NULL. */
static char *stored_options(const rsi_cli *cli)
{
    enum { LONGEST_ARGUMENTS = 4000 };
    char *arguments = quoted_words(cli, NULL);
    if (!arguments)
        return NULL;
    arguments[strnlen(arguments, LONGEST_ARGUMENTS)] = '\0';
    rsi_options stored = {
        2,
        {{"script", .type = RSI_TEXT, .text = cli->arguments.words[0]},
         {"arguments", .type = RSI_TEXT, .text = arguments, .unset = !*arguments}}};
    for (int i = 0; strcmp(cli->options->at[i].name, OWN_OPTIONS[0].name) != 0; i++)
        stored.at[stored.count++] = cli->options->at[i];
    rsi_option_find(&stored, "jobs")->integer = 1;
    char *text = rsi_options_json(&stored);
    free(arguments);
    return text;
}

static bool put_request(FILE *out, const rsi_cli *cli, const rsi_options *defaults)
{
    const rsi_options *options = cli->options;
    const char *tag = rsi_text_of(options, "tag"), *private = rsi_text_of(options, "private");
    char *command = quoted_words(cli, defaults), *stored = stored_options(cli);
    rsi_run_choices chosen = rsi_read_run_options(options);
    rsi_script_request request = {.ranks = chosen.ranks,
                                  .with_reference = chosen.with_reference,
                                  .as_json = rsi_integer_of(options, "json"),
                                  .settings = chosen.settings,
                                  .is_module = rsi_integer_of(options, "module"),
                                  .private_packages = private ? private : "",
                                  .print_ranks = rsi_text_of(options, "print-ranks"),
                                  .program = cli->host.program,
                                  .script = cli->arguments.words[0],
                                  .database = rsi_text_of(options, "db"),
                                  .tag = tag ? tag : "",
                                  .command = command,
                                  .stored_options = stored};
    request.settings.strict = rsi_integer_of(options, "strict");
    /* The ranks share one interpreter, and take turns with what is global in it. */
    request.settings.jobs = 1;
    bool written = command && stored && rsi_request_write(out, &request);
    free(stored);
    free(command);
    return written;
}

/* Python's arguments, each ended by a NUL. NULL when out of memory. */
static char *python_words(const rsi_cli *cli, const rsi_options *defaults, const python_side *side,
                          size_t *size)
{
    char *words = NULL;
    FILE *out = open_memstream(&words, size);
    if (!out)
        return NULL;
    const char *first[] = {"python3", "-c", BOOTSTRAP, side->packages, side->library};
    for (int i = 0; i < RSI_COUNT(first); i++)
        fprintf(out, "%s%c", first[i], '\0');
    bool written = put_request(out, cli, defaults);
    for (int i = 1; i < cli->arguments.word_count; i++)
        fprintf(out, "%s%c", cli->arguments.words[i], '\0');
    written &= !ferror(out);
    if (fclose(out) == 0 && written)
        return words;
    free(words);
    return NULL;
}

/* Returns only after a problem. */
static void become_python(char *words, size_t size, rsi_problem *problem)
{
    char **argv = calloc(size + 1, sizeof *argv);
    if (!argv) {
        rsi_out_of_memory(problem);
        return;
    }
    for (size_t at = 0, count = 0; at < size; at += strlen(words + at) + 1)
        argv[count++] = words + at;
    execvp(words, argv);
    if (errno == ENOENT)
        rsi_reject(problem, "torchrun needs python3 on PATH, with PyTorch installed");
    else
        rsi_file_problem(problem, "run", "python3");
    free(argv);
}

static int torchrun(rsi_cli *cli)
{
    add_options(cli);
    const rsi_options defaults = *cli->options;
    python_side side;
    if (!read_arguments(cli) || !settle_ranks(cli) || !find_python_side(&side, &cli->problem))
        return RSI_EXIT_PASSED;

    size_t size;
    char *words = python_words(cli, &defaults, &side, &size);
    if (words)
        become_python(words, size, &cli->problem);
    else
        rsi_out_of_memory(&cli->problem);
    free(words);
    return RSI_EXIT_SYSTEM;
}

const rsi_command rsi_torch_commands[] = {
    {"torchrun", "[options] SCRIPT [arguments]",
     "Run a PyTorch script written for torchrun on virtual ranks", torchrun},
    {0},
};
