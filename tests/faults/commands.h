/* The commands that are made to fail. */
#ifndef TEST_COMMANDS_H
#define TEST_COMMANDS_H

#include "text.h"

enum { MOST_COMMANDS = 160, SETUP_COMMANDS = 5 };

/* They make the files that the others read. */
extern const char *const setup_commands[SETUP_COMMANDS];

/* Run and verify of every scenario, its other forms, and the other commands. Returns how many. */
int list_commands(rsi_phrase commands[MOST_COMMANDS]);

#endif
