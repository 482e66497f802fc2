#ifndef RSI_SUITE_CASES_H
#define RSI_SUITE_CASES_H

/* A reference case of an upstream project, as arguments of `run`. */
typedef struct {
    const char *name, *scenario;
    const char *arguments;
    const char *full,
        *quick; /* one of these follows the arguments: upstream's sizes, or small ones */
} rsi_suite_case;

extern const rsi_suite_case rsi_suite_cases[];
extern const int rsi_suite_case_count;

#endif
