/* Fails the k-th call of one kind in each of many small commands. Each must end in one clear line
 * and status 3, without a crash, leak, hang or harm to the database.
 *
 *     fail-calls KIND TRIALS [TEXT]
 *
 * TRIALS is a number, or "all" for every k. With a number, the commands with the fewest calls get
 * every k, and the rest an even stride. TEXT selects the commands that contain it. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "arithmetic.h"
#include "commands.h"
#include "trial.h"

static rsi_phrase commands[MOST_COMMANDS];
static traces unharmed[MOST_COMMANDS];

/* The most trials that each command can have, if those that need fewer pass the rest on. */
static int64_t fair_share(int count, int64_t trials)
{
    for (int64_t share = 1;; share++) {
        int64_t used = 0;
        bool wanted = false;
        for (int i = 0; i < count; i++) {
            used += rsi_min(unharmed[i].calls, share + 1);
            wanted |= unharmed[i].calls > share;
        }
        if (used > trials || !wanted)
            return share;
    }
}

static bool try_command(int index, fault_kind kind, int64_t share)
{
    int64_t calls = unharmed[index].calls, trials = rsi_min(calls, share);
    bool survived = survives(commands[index].text, kind, trials, &unharmed[index]);
    printf("%s %5" PRId64 " of %5" PRId64 " calls%s  %s\n", survived ? "ok  " : "FAIL", trials,
           calls, trials < calls ? ", strided" : "         ", commands[index].text);
    return survived;
}

static bool try_commands(fault_kind kind, int64_t trials, const char *selection)
{
    int listed = list_commands(commands), count = 0, failures = 0;
    for (int i = 0; i < listed; i++) {
        if (!strstr(commands[i].text, selection))
            continue;
        if (run_unharmed(commands[i].text, kind, &unharmed[count]))
            commands[count++] = commands[i];
        else
            failures++;
    }
    int64_t share = fair_share(count, trials), calls = 0;
    for (int i = 0; i < count; i++) {
        failures += !try_command(i, kind, share);
        calls += unharmed[i].calls;
    }
    if (calls == 0)
        puts("FAILED: there was no call to fail");
    return failures == 0 && calls > 0;
}

int main(int argc, char **argv)
{
    static const char *const kinds[] = {"allocation", "exhaustion", "sqlite", "thread",
                                        "collective"};
    int kind = 0;
    while (argc > 1 && kind < FAULT_KINDS && strcmp(argv[1], kinds[kind]) != 0)
        kind++;
    int64_t trials = argc < 3                      ? 0
                     : strcmp(argv[2], "all") == 0 ? INT64_MAX
                                                   : strtoll(argv[2], NULL, 10);
    if (argc > 4 || kind == FAULT_KINDS || trials <= 0) {
        fputs(
            "Usage: fail-calls allocation|exhaustion|sqlite|thread|collective TRIALS|all [TEXT]\n",
            stderr);
        return 2;
    }

    trials_begin(setup_commands, SETUP_COMMANDS);
    bool passed = try_commands((fault_kind)kind, trials, argc > 3 ? argv[3] : "");
    trials_end();
    return passed ? 0 : 1;
}
