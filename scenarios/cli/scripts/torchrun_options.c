#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "allowance.h"
#include "scripts.h"

#define IGNORED(name)                                                                              \
    {                                                                                              \
        name, "ignored", RSI_TEXT, RSI_OF_COMMAND                                                  \
    }

static const rsi_option OPTIONS[] = {
    {"nnodes", "virtual nodes; of MIN:MAX, the most", RSI_TEXT, RSI_OF_EVERY_RUN, .text = "1"},
    {"nproc-per-node", "ranks on each node, or auto, cpu or gpu", RSI_TEXT, RSI_OF_COMMAND},
    {"module", "SCRIPT is a module's name, as for python -m", RSI_SWITCH, RSI_OF_EVERY_RUN},
    {"python", "SCRIPT is Python's; if not, a program that starts Python", RSI_SWITCH,
     RSI_OF_EVERY_RUN, .integer = true},
    {"virtual-local-rank", "LOCAL_RANK is 0 on every rank", RSI_SWITCH, RSI_OF_EVERY_RUN},
    {"local-ranks-filter", "the ranks of each node whose output passes through, as 0,3", RSI_TEXT,
     RSI_OF_COMMAND},
    {"log-dir", "the folder for --redirects and --tee", RSI_TEXT, RSI_OF_COMMAND},
    {"redirects", "send to a log: 1 output, 2 errors, 3 both; or by local rank, as 0:1,1:3",
     RSI_TEXT, RSI_OF_COMMAND, .text = "0", .letter = 'r'},
    {"tee", "the same, and pass them through too", RSI_TEXT, RSI_OF_COMMAND, .text = "0",
     .letter = 't'},
    {"role", "sets ROLE_NAME", RSI_TEXT, RSI_OF_COMMAND, .text = "default"},
    {"master-addr", "sets MASTER_ADDR", RSI_TEXT, RSI_OF_COMMAND, .text = "127.0.0.1"},
    {"master-port", "sets MASTER_PORT; no port is opened", RSI_INT, RSI_OF_COMMAND, .most = 65535,
     .integer = 29500},
    {"rdzv-endpoint", "sets those two, as HOST:PORT", RSI_TEXT, RSI_OF_COMMAND},
    {"rdzv-id", "sets TORCHELASTIC_RUN_ID", RSI_TEXT, RSI_OF_COMMAND, .text = "none"},
    {"max-restarts", "sets TORCHELASTIC_MAX_RESTARTS; nothing is restarted", RSI_INT,
     RSI_OF_COMMAND},
    {"node-rank", "ignored: every node runs here", RSI_INT, RSI_OF_COMMAND, .unset = true},
    {"standalone", "ignored", RSI_SWITCH, RSI_OF_COMMAND},
    {"run-path", "ignored", RSI_SWITCH, RSI_OF_COMMAND},
    IGNORED("rdzv-backend"),
    IGNORED("rdzv-conf"),
    IGNORED("local-addr"),
    IGNORED("monitor-interval"),
    IGNORED("start-method"),
    IGNORED("shutdown-timeout"),
    IGNORED("signals-to-handle"),
    IGNORED("numa-binding"),
    IGNORED("logs-specs"),
    IGNORED("event-log-handler"),
    IGNORED("duplicate-stdout-filters"),
    IGNORED("duplicate-stderr-filters"),
};

void rsi_add_torchrun_options(rsi_cli *cli)
{
    for (int i = 0; i < RSI_COUNT(OPTIONS); i++)
        rsi_option_add(cli->options, OPTIONS[i], &cli->problem);
}

static bool take_variable(rsi_option *option, rsi_problem *problem)
{
    bool is_negated = option->type == RSI_SWITCH && option->integer;
    rsi_phrase name = rsi_format("PET_%s%s", is_negated ? "no-" : "", option->name);
    for (char *c = name.text; *c; c++)
        *c = (char)(*c == '-' ? '_' : toupper((unsigned char)*c));
    const char *value = getenv(name.text);
    if (option->given || !value || !*value)
        return true;
    rsi_problem refusal = {0};
    option->given = true;
    if (!rsi_option_set(option, value, &refusal))
        return rsi_reject(problem, "%s: %s", name.text, refusal.text);
    option->integer = is_negated ? !option->integer : option->integer;
    return true;
}

/* Makes the option a number, read from `text`. */
static bool read_count(rsi_option *option, const char *text, rsi_problem *problem)
{
    *option = (rsi_option){option->name,          option->help, RSI_INT,
                           option->scope,         .least = 1,   .most = RS_MAX_RANKS,
                           .given = option->given};
    return rsi_option_set(option, text, problem);
}

static bool is_word(const char *text, const char *word)
{
    return text && strcasecmp(text, word) == 0;
}

static bool settle_ranks(rsi_options *options, rsi_problem *problem)
{
    rsi_option *ranks = rsi_option_find(options, "ranks");
    rsi_option *nodes = rsi_option_find(options, "nnodes");
    rsi_option *each = rsi_option_find(options, "nproc-per-node");
    const char *most = strrchr(nodes->text, ':'), *asked = each->unset ? NULL : each->text;
    if (!read_count(nodes, most ? most + 1 : nodes->text, problem))
        return false;

    /* Where torchrun would ask the machine, --ranks decides. If that is not given, "cpu" means the
     * cores, and otherwise each node has as many ranks as its default. */
    bool is_open =
        !asked || is_word(asked, "auto") || is_word(asked, "gpu") || is_word(asked, "cpu");
    int64_t count = ranks->given            ? rsi_max(ranks->integer / nodes->integer, 1)
                    : is_word(asked, "cpu") ? rsi_usable_cores()
                                            : ranks->integer;
    if (!read_count(each, is_open ? rsi_format("%d", (int)count).text : asked, problem))
        return false;

    int64_t total = nodes->integer * each->integer;
    if (ranks->given && total != ranks->integer && is_open)
        return rsi_reject(problem, "--ranks %d cannot be shared equally among %d nodes",
                          (int)ranks->integer, (int)nodes->integer);
    if (ranks->given && total != ranks->integer)
        return rsi_reject(problem, "--ranks and --nproc-per-node disagree; give one of them");
    if (total > RS_MAX_RANKS)
        return rsi_reject(problem, "--nnodes times --nproc-per-node must be at most %d",
                          RS_MAX_RANKS);
    ranks->integer = total;
    nodes->unset = nodes->integer == 1;
    return true;
}

bool rsi_settle_torchrun_options(rsi_cli *cli)
{
    for (int i = 0; i < RSI_COUNT(OPTIONS); i++)
        if (!take_variable(rsi_option_find(cli->options, OPTIONS[i].name), &cli->problem))
            return false;
    return settle_ranks(cli->options, &cli->problem);
}
