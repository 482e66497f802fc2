/* From the options that a command has read to the Python process that replaces it. */
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "platform.h"
#include "request.h"
#include "run_options.h"
#include "scripts.h"

/* The current folder leaves the search path, as it would for a script. The package's folder is on
 * it only for the import, since it may be all of site-packages. */
static const char BOOTSTRAP[] =
    "import sys\n"
    "sys.path[:] = [sys.argv.pop(1)] + [p for p in sys.path if p]\n"
    "if sys.version_info < (3, 10):\n"
    "    sys.stderr.write('ranksim: PyTorch programs need Python 3.10 or "
    "later, not %d.%d\\n' % sys.version_info[:2])\n"
    "    sys.exit(2)\n"
    "import ranksim\n"
    "del sys.path[0]\n"
    "from ranksim.launch.main import main\n"
    "sys.exit(main())";

#define CORE_LIBRARY "libranksim-core" RSI_LIBRARY_SUFFIX

typedef struct {
    char library[2 * PATH_MAX], packages[2 * PATH_MAX];
} python_side;

static bool is_installed_in(python_side *side, const char *folder, const char *to_prefix)
{
    snprintf(side->library, sizeof side->library, "%s/%s/%s/" CORE_LIBRARY, folder, to_prefix,
             RSI_INSTALLED_LIBRARIES);
    snprintf(side->packages, sizeof side->packages, "%s/%s/%s", folder, to_prefix,
             RSI_INSTALLED_PACKAGES);
    return access(side->library, R_OK) == 0;
}

/* In the build tree, in the prefix that the program is in, or in the one it was built for. */
static bool find_python_side(python_side *side, rsi_problem *problem)
{
    char program[PATH_MAX], folder[PATH_MAX];
    rsi_program_path(program);
    if (!realpath(program, folder))
        return rsi_file_problem(problem, "find", "the program's own file");
    *strrchr(folder, '/') = '\0';
    snprintf(side->library, sizeof side->library, "%s/scenarios/torch/" CORE_LIBRARY, folder);
    snprintf(side->packages, sizeof side->packages, "%s", RSI_SOURCE_PACKAGES);
    return access(side->library, R_OK) == 0 ||
           is_installed_in(side, folder, RSI_PREFIX_FROM_PROGRAM) ||
           is_installed_in(side, RSI_PREFIX, ".") ||
           rsi_reject(problem, "cannot find " CORE_LIBRARY "; build it with `./dev build`, "
                               "or install it with `meson install`");
}

static bool is_exec(const rsi_cli *cli)
{
    return strcmp(cli->command->name, "exec") == 0;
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
        fprintf(out, " %s", cli->command->name);
        rsi_print_arguments(out, cli->options, defaults);
        fputs(is_exec(cli) ? " --" : "", out);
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
    /* A script's own options are stored only where they are set, so that runs from before an option
     * existed still pair with later ones. */
    bool is_own = false;
    for (const rsi_option *option = cli->options->at;
         option < cli->options->at + cli->options->count; option++) {
        is_own |= strcmp(option->name, "max-steps") == 0;
        if (!is_own || (option->given && !option->unset && option->type != RSI_SWITCH))
            stored.at[stored.count++] = *option;
    }
    rsi_option_find(&stored, "jobs")->integer = 1; /* it changes no result */
    rsi_option_find(&stored, "jobs")->unset = false;
    char *text = rsi_options_json(&stored);
    free(arguments);
    return text;
}

static json_t *all_options(const rsi_options *options)
{
    json_t *all = json_object();
    for (int i = 0; all && i < options->count; i++)
        if (json_object_set_new(all, options->at[i].name, rsi_option_json(&options->at[i]))) {
            json_decref(all);
            return NULL;
        }
    return all;
}

static bool put_request(FILE *out, const rsi_cli *cli, const rsi_options *defaults)
{
    const rsi_options *options = cli->options;
    const char *tag = rsi_text_of(options, "tag");
    char *command = quoted_words(cli, defaults), *stored = stored_options(cli);
    rsi_script_request request = {.is_exec = is_exec(cli),
                                  .as_json = rsi_integer_of(options, "json"),
                                  .settings = rsi_read_run_options(options).settings,
                                  .options = all_options(options),
                                  .program = cli->host.program,
                                  .script = cli->arguments.words[0],
                                  .database = rsi_text_of(options, "db"),
                                  .tag = tag ? tag : "",
                                  .command = command,
                                  .stored_options = stored};
    request.settings.strict = rsi_integer_of(options, "strict");
    bool written = command && stored && request.options && rsi_request_write(out, &request);
    json_decref(request.options);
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
    const char *python = getenv("PYTHON_EXEC"); /* as torchrun reads it */
    const char *first[] = {python && *python ? python : "python3", "-c", BOOTSTRAP, side->packages,
                           side->library};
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
    setenv("PYTHONHASHSEED", "0", false); /* or the order of a set would change from run to run */
    execvp(words, argv);
    if (errno == ENOENT)
        rsi_reject(problem, "a PyTorch program needs %.200s on PATH, with PyTorch installed",
                   words);
    else
        rsi_file_problem(problem, "run", words);
    free(argv);
}

void rsi_hand_over_to_python(rsi_cli *cli, const rsi_options *defaults)
{
    const char *junit = rsi_text_of(cli->options, "junit");
    if (junit && !rsi_output_check(junit, rsi_text_of(cli->options, "db"), &cli->problem))
        return;
    python_side side = {"", ""};
    if (!cli->hand_over && !find_python_side(&side, &cli->problem))
        return;
    size_t size;
    char *words = python_words(cli, defaults, &side, &size);
    if (!words)
        rsi_out_of_memory(&cli->problem);
    else if (cli->hand_over)
        cli->hand_over(words, (int64_t)size);
    else
        become_python(words, size, &cli->problem);
    free(words);
}
