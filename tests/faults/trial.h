/* A trial is one command with one fault. A command's trials share one forked process, since under
 * ASan a fresh process costs several times what a small run does. */
#ifndef TEST_TRIAL_H
#define TEST_TRIAL_H

#include "inject.h"

/* What a command left behind. Hashes leave out what varies, such as times. */
typedef struct {
    int status;
    int64_t calls;   /* of the kind that can fail */
    uint64_t text;   /* standard output */
    uint64_t file;   /* the file named "output", or 0 */
    uint64_t rows;   /* how many each table has */
    char runs[4096]; /* a line for each stored run that has a verdict of pass or fail */
} traces;

/* Enters a scratch folder and runs the commands. They leave the files that every trial begins with:
 * ranksim.db, other.db and input. */
void trials_begin(const char *const *commands, int count);
void trials_end(void);

/* Runs the command without a fault. False, having said why, if it ends in an error. */
bool run_unharmed(const char *command, fault_kind kind, traces *unharmed);

/* Fails so many of the command's calls, evenly spread, one in each trial. False, having said why,
 * unless each fault ends in a clear error or changes nothing. */
bool survives(const char *command, fault_kind kind, int64_t trials, const traces *unharmed);

#endif
