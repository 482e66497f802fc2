/* What the ranks of a script's run share, and its end. */
#include <stdlib.h>
#include <string.h>

#include "json_text.h"
#include "script_rank.h"
#include "table.h"

rsi_script_run *rsi_script_run_new(const rsi_run_plan *plan, const json_t *merged, rsi_ask_fn *ask)
{
    rsi_script_run *script = calloc(1, sizeof *script);
    if (!script)
        return NULL;
    script->ask = ask;
    script->remarks.variant = plan->variants[plan->subject].name;
    pthread_mutex_init(&script->remarks.lock, NULL);

    int ranks = 0;
    bool has_stores = true;
    for (int v = 0; v < plan->variant_count; v++) {
        script->first_of[v] = ranks;
        ranks += plan->variants[v].ranks;
        script->stores[v] = json_object();
        has_stores &= script->stores[v] != NULL;
    }
    script->ranks = calloc((size_t)ranks + 1, sizeof *script->ranks);
    script->merge = rsi_merge_new(plan->variants[plan->subject].ranks);
    if (!has_stores || !script->ranks || !script->merge) {
        rsi_script_run_end(script);
        return NULL;
    }
    script->rank_count = ranks;
    for (size_t i = 0; i < json_array_size(merged); i++) {
        int rank = (int)json_integer_value(json_array_get(merged, i));
        rsi_merge_include(script->merge, rank);
        script->ranks[script->first_of[plan->subject] + rank].link.output.merge = script->merge;
    }
    return script;
}

void rsi_torch_answer(void *slot, const char *answer)
{
    *(json_t **)slot = json_loads(answer, JSON_DECODE_ANY, NULL);
}

json_t *rsi_ask_launcher(const rsi_script_run *script, json_t *question)
{
    char *text = question ? rsi_json_dump(question, JSON_COMPACT) : NULL;
    json_t *answer = NULL;
    if (text)
        script->ask(text, (void *)&answer);
    free(text);
    json_decref(question);
    return answer;
}

/* A process that unwinds may print more than its pipes hold. */
static void stop_processes(rsi_script_run *script)
{
    for (int i = 0; i < script->rank_count; i++)
        rsi_link_hang_up(&script->ranks[i].link);
    for (bool running = true; running;) {
        json_t *ended = rsi_ask_launcher(script, json_pack("{ss}", "ask", "ended"));
        running = json_is_false(ended);
        json_decref(ended);
        for (int i = 0; i < script->rank_count; i++)
            rsi_streams_read(&script->ranks[i].link.output);
    }
    for (int i = 0; i < script->rank_count; i++)
        rsi_streams_finish(&script->ranks[i].link.output);
}

static void print_as_rank(const rsi_script_rank *rank, char *text)
{
    for (char *line; text && *text && (line = strsep(&text, "\n"));) {
        fprintf(stderr, "[rank%d]: ", rank->link.output.rank);
        rsi_print_text(stderr, line, NULL);
        fputc('\n', stderr);
    }
}

static bool repeats_an_earlier_aside(const rsi_script_run *script, int at)
{
    for (int i = 0; i < at; i++)
        if (script->ranks[i].asides &&
            strcmp(script->ranks[i].asides, script->ranks[at].asides) == 0)
            return true;
    return false;
}

/* The first failure is the cause, and often all ranks have the same. */
static void print_last_words(rsi_script_run *script)
{
    enum { MOST_ASIDES = 3 };
    rsi_script_rank *first = NULL, *aside[MOST_ASIDES];
    int asides = 0;
    for (int i = 0; i < script->rank_count; i++) {
        rsi_script_rank *rank = &script->ranks[i];
        if (rank->last_words && (!first || rank->last_step < first->last_step))
            first = rank;
        if (rank->asides && asides < MOST_ASIDES && !repeats_an_earlier_aside(script, i))
            aside[asides++] = rank;
    }
    for (int i = 0; i < asides; i++)
        print_as_rank(aside[i], aside[i]->asides);
    if (first)
        print_as_rank(first, first->last_words);
}

void rsi_script_run_end(rsi_script_run *script)
{
    if (!script)
        return;
    stop_processes(script);
    rsi_merge_end(script->merge);
    if (!script->is_silent)
        print_last_words(script);
    json_decref(script->conclusion);

    for (rsi_script_rank *rank = script->ranks; rank < script->ranks + script->rank_count; rank++) {
        rsi_link_free(&rank->link);
        free((void *)rank->groups);
        free((void *)rank->works);
        free(rank->last_words);
        free(rank->asides);
    }
    for (int v = 0; v < RSI_MAX_VARIANTS; v++)
        json_decref(script->stores[v]);
    pthread_mutex_destroy(&script->remarks.lock);
    free(script->ranks);
    free(script);
}
