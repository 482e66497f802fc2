/* Tests whose bodies are rank code. */
#ifndef TEST_IN_RANKS_H
#define TEST_IN_RANKS_H

#include <math.h>

#include "support.h"

/* Begins a test that every rank `r` of a world runs, and must end with this status and text. */
#define FAILING_TEST(suite, name, ranks, status, text)                                             \
    static rank_body name;                                                                         \
    Test(suite, name)                                                                              \
    {                                                                                              \
        run_ranks_expecting(ranks, name, NULL, status, text);                                      \
    }                                                                                              \
    static void name(rs_rank *r, void *arg)

#define RANK_TEST(suite, name, ranks) FAILING_TEST(suite, name, ranks, RS_OK, "")

#define CHECK(condition) rs_check(r, condition, "line %d: %s", __LINE__, #condition)

/* The call must fail with this text; the rank then goes on. */
#define REFUSED(call, text) ((void)(call), rs_expect_error(r, text))

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

/* Stands for two arguments: an array of doubles and its length. */
#define VALUES(...) (const double[]){__VA_ARGS__}, COUNT(((const double[]){__VA_ARGS__}))

rs_tensor *tensor_of(rs_rank *r, const double *values, int count);

#define VECTOR(...) tensor_of(r, VALUES(__VA_ARGS__))

/* The elements, whatever their shape, must be exactly these. */
#define CHECK_VALUES(x, ...) check_close(r, #x, rs_reshape(x, RS_SHAPE(-1)), VECTOR(__VA_ARGS__), 0)

rs_tensor *normal(rs_rank *r, const char *name, rs_shape shape);

/* 1, 2, 3 and so on. */
rs_tensor *counting(rs_rank *r, rs_shape shape);

#endif
