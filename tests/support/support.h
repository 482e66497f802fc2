/* What the tests share. A failed cr_assert on another thread crashes the test, so ranks report
 * through rs_check and the test's own thread asserts. */
#ifndef TEST_SUPPORT_H
#define TEST_SUPPORT_H

#include <criterion/criterion.h>
#include <ranksim.h>
#include <string.h>

/* One value for all suites: Criterion lets a shorter timeout cancel a longer one that is running,
 * in any suite. */
#define SUITE(name) TestSuite(name, .timeout = 600)

#define assert_contains(text, part)                                                                \
    cr_assert_not_null(strstr(text, part), "expected \"%s\" in:\n%s", (const char *)(part),        \
                       (const char *)(text))

/* ---- Seeded choices ---- */

typedef struct {
    uint64_t state;
} dice;

/* From low to high, both included. */
int64_t roll(dice *d, int64_t low, int64_t high);

/* ---- Worlds ---- */

typedef void rank_body(rs_rank *r, void *arg);

/* Runs a world and asserts that it ends without an error or a warning. */
void run_ranks(int ranks, rank_body *body, void *arg);

/* Runs a world and asserts its status, and that its error contains `text`. */
void run_ranks_expecting(int ranks, rank_body *body, void *arg, rs_status status, const char *text);

/* In a rank: checks that the shapes are equal, and the elements within `tolerance` times the
 * largest expected magnitude. */
void check_close(rs_rank *r, const char *what, rs_tensor *actual, rs_tensor *expected,
                 double tolerance);

/* In a rank: checks the gradients of `f`, for f64 inputs, against central differences. */
void check_gradients(rs_rank *r, const char *what, rs_tensor *(*f)(rs_tensor **inputs),
                     rs_tensor **inputs, int count);

/* ---- The program. Each test has an empty working directory, removed when it ends. Texts are valid
 * until then. ---- */

typedef struct {
    int status;
    const char *out, *err;
} result;

#define FORMATTED __attribute__((format(printf, 1, 2)))

/* A shell command, in which $RANKSIM is the program and $SOURCE the source tree. */
FORMATTED result shell(const char *format, ...);

/* The program, with these arguments. */
FORMATTED result ranksim(const char *format, ...);

/* The same, asserting status 0. */
FORMATTED result ranksim_ok(const char *format, ...);

/* Asserts the status, and one line on standard error that contains `text`. */
void assert_refused(result got, int status, const char *text);

/* The rows of a query on ranksim.db: columns joined by '|', rows by '\n'. */
FORMATTED const char *sql(const char *format, ...);

/* A file's bytes, with a NUL after them. `size` may be NULL. */
const char *read_file(const char *path, size_t *size);
void write_file(const char *path, const void *bytes, size_t size);

/* A safetensors file of one tensor, with `values` converted to `dtype`. */
void write_tensor_file(const char *path, const char *name, rs_dtype dtype, rs_shape shape,
                       const double *values);

/* Enters the test's directory; the functions above do so themselves. */
void enter_scratch(void);

#endif
