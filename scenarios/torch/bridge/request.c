#include "request.h"

#include <stdlib.h>

#include "json_text.h"

#define SHARED_FIELDS "sb sb si si sI si sb sI sI sI sb"

bool rsi_request_write(FILE *out, const rsi_script_request *r)
{
    const rsi_run_settings *s = &r->settings;
    json_t *values = json_pack("{" SHARED_FIELDS " sO}", "exec", r->is_exec, "json", r->as_json,
                               "order", s->order, "rounding", s->rounding, "check_every",
                               (json_int_t)s->check_every, "jobs", s->jobs, "shuffled", s->shuffled,
                               "shuffle_seed", (json_int_t)s->shuffle_seed, "trace_limit",
                               (json_int_t)s->trace_limit, "max_memory", (json_int_t)s->max_memory,
                               "strict", s->strict, "options", r->options);
    char *text = values ? rsi_json_dump(values, JSON_COMPACT | JSON_ENSURE_ASCII) : NULL;
    json_decref(values);
    if (!text)
        return false;
    const char *words[RSI_REQUEST_WORDS] = {text,   r->program, r->script,        r->database,
                                            r->tag, r->command, r->stored_options};
    for (int i = 0; i < RSI_REQUEST_WORDS; i++)
        fprintf(out, "%s%c", words[i], '\0');
    free(text);
    return true;
}

bool rsi_request_read(rsi_script_request *r, char *const *words, rsi_problem *problem)
{
    int is_exec, as_json, order, rounding, jobs, shuffled, strict;
    json_int_t check_every, shuffle_seed, trace_limit, max_memory;
    *r = (rsi_script_request){.program = words[1],
                              .script = words[2],
                              .database = words[3],
                              .tag = words[4],
                              .command = words[5],
                              .stored_options = words[6]};
    json_error_t error;
    json_t *values = json_loads(words[0], 0, &error);
    bool read =
        values &&
        json_unpack_ex(values, &error, 0, "{" SHARED_FIELDS "}", "exec", &is_exec, "json", &as_json,
                       "order", &order, "rounding", &rounding, "check_every", &check_every, "jobs",
                       &jobs, "shuffled", &shuffled, "shuffle_seed", &shuffle_seed, "trace_limit",
                       &trace_limit, "max_memory", &max_memory, "strict", &strict) == 0;
    json_decref(values);
    if (!read)
        return rsi_complain(problem, RS_ERR_SYSTEM, "cannot read the run's settings: %s",
                            error.text);
    r->is_exec = is_exec;
    r->as_json = as_json;
    r->settings = (rsi_run_settings){.order = (rs_order)order,
                                     .rounding = (rs_rounding)rounding,
                                     .check_every = check_every,
                                     .jobs = jobs,
                                     .shuffled = shuffled,
                                     .shuffle_seed = shuffle_seed,
                                     .trace_limit = trace_limit,
                                     .max_memory = max_memory,
                                     .strict = strict};
    return true;
}
