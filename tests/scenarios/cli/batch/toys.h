#ifndef TEST_TOYS_H
#define TEST_TOYS_H

#include "support.h"

/* The program of scenarios.c, with or without settings of its environment. */
#define toys_with(environment, ...) shell(environment " '" TOYS "' " __VA_ARGS__)
#define toys(...) toys_with("", __VA_ARGS__)

/* An option of a stored run, in SQL. */
#define OPTION(name) "json_extract(options, '$." name "')"

static inline result with_status(int status, result got)
{
    cr_assert_eq(got.status, status, "status %d, not %d:\n%s%s", got.status, status, got.out,
                 got.err);
    return got;
}

#endif
