/* Debian's static Jansson is compiled for programs, and refers to stdin in a way that no shared
 * library may. It only compares a stream with it, so the wheel's linker gives it this one. */
#include <stdio.h>

FILE *const __wrap_stdin = NULL; // NOLINT(bugprone-reserved-identifier): the linker's name
