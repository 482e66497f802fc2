#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "math_internal.h"
#include "runner.h"

static bool open_files(rsi_plan *plan, rsi_problem *problem)
{
    const rsi_options *options = &plan->scenario.options;
    for (int i = 0; i < options->count; i++) {
        const rsi_option *option = &options->at[i];
        if (option->type != RSI_FILE || option->scope == RSI_OF_COMMAND || option->unset)
            continue;
        if (rsi_input_open(&plan->files[i], option->text, problem) &&
            strcmp(option->name, "load") == 0)
            plan->loaded = rsi_safetensors_parse(option->text, plan->files[i].bytes,
                                                 plan->files[i].size, problem);
    }
    return !problem->status;
}

static void free_plan(rsi_plan *plan)
{
    if (!plan)
        return;
    rsi_safetensors_free(plan->loaded);
    for (int i = 0; i < RSI_MAX_OPTIONS; i++)
        rsi_input_close(&plan->files[i]);
    free(plan);
}

static bool prepare(rsi_plan *plan, rsi_problem *problem)
{
    rs_scenario *s = &plan->scenario;
    rs_world *world = rs_world_new(1);
    rs_rank *rank = rs_world_attach(world, 0);
    rsi_seat seat = {plan, &s->options};
    if (rsi_prepare_blas(rank) && rsi_take_seat(rank, &seat) && s->prepare)
        s->prepare(s, rank);
    if (!rank)
        rsi_out_of_memory(problem);
    else if (rs_rank_status(rank))
        rsi_complain(problem,
                     rs_rank_status(rank) == RS_ERR_SYSTEM ? RS_ERR_SYSTEM : RS_ERR_INVALID, "%s",
                     rs_rank_error(rank));
    rs_rank_detach(rank);
    rs_world_free(world);
    if (s->variant_count == 0)
        rsi_reject(&s->problem, "it declares no variant");
    return !problem->status;
}

static int find_variant(rs_scenario *s, const char *name)
{
    for (int i = 0; i < s->variant_count; i++)
        if (strcmp(s->variants[i].name, name) == 0)
            return i;
    rsi_reject(&s->problem, "a comparison names the variant %s, which is not declared", name);
    return 0;
}

static void set_terms(rsi_plan *plan)
{
    rs_scenario *s = &plan->scenario;
    rsi_terms *terms = &plan->job.terms;
    bool compared = rsi_integer_of(&s->options, "reference");
    plan->first_declared = compared ? 0 : s->variant_count - 1;
    for (int i = plan->first_declared; i < s->variant_count; i++) {
        rsi_options *own = &plan->variant_options[i];
        *own = s->options;
        rsi_option *ranks =
            rsi_option_find(own, "ranks"); /* rs_limits binds only the user's value */
        ranks->least = 1;
        ranks->most = RS_MAX_RANKS;
        rsi_apply_settings(own, s->variants[i].settings, &s->problem);
        terms->subject = terms->variant_count++;
        rsi_variant_info *info = &terms->variants[terms->subject];
        *info = (rsi_variant_info){.twin = terms->subject,
                                   .ranks = (int)rsi_integer_of(own, "ranks"),
                                   .dtype = (rs_dtype)rsi_integer_of(own, "dtype")};
        snprintf(info->name, sizeof info->name, "%s", s->variants[i].name);
        *ranks = *rsi_option_find(&s->options, "ranks");
    }
    for (int i = 0; compared && i < s->rule_count; i++) {
        rsi_rule *rule = &terms->rules[terms->rule_count++];
        *rule = s->rules[i].rule;
        rule->variant = find_variant(s, s->rules[i].variant);
        rule->against = find_variant(s, s->rules[i].against);
        rule->benchmark = find_variant(s, s->rules[i].benchmark);
        if (rule->variant == rule->against)
            rsi_reject(&s->problem, "%s is compared with itself", s->rules[i].variant);
    }
    snprintf(terms->nonfinite_allowed, sizeof terms->nonfinite_allowed, "%s",
             s->nonfinite_allowed ? s->nonfinite_allowed : "");
}

static rsi_plan *make_plan(const rs_scenario *scenario, rsi_problem *problem)
{
    rsi_plan *plan = calloc(1, sizeof *plan);
    if (!plan) {
        rsi_out_of_memory(problem);
        return NULL;
    }
    plan->scenario = *scenario;
    plan->job.options = &plan->scenario.options;
    plan->job.arg = plan;
    plan->job.body = rsi_run_lane;
    plan->job.steps = rsi_integer_of(&scenario->options, "steps");
    if (open_files(plan, problem) && prepare(plan, problem) && !plan->scenario.problem.status)
        set_terms(plan);
    if (plan->scenario.problem.status)
        rsi_reject(problem, "scenario %s: %s", scenario->name, plan->scenario.problem.text);
    if (!problem->status)
        return plan;
    free_plan(plan);
    return NULL;
}

bool rsi_check_options(const rs_scenario *scenario, rsi_problem *problem)
{
    rsi_plan *plan = make_plan(scenario, problem);
    if (plan && !scenario->prepare)
        rsi_rehearse(&plan->job, problem);
    free_plan(plan);
    return !problem->status;
}

/* By now the ranks have asked for every name that they know. */
static void check_loaded_names(rsi_job *job, rsi_problem *problem)
{
    const rsi_plan *plan = job->arg;
    if (!plan->loaded)
        return;
    const char *path = rsi_safetensors_path(plan->loaded);
    rsi_phrase lacks = rsi_format(", and the file has no %s", plan->not_loaded);
    const rsi_stored *tensor;
    for (int64_t i = 0; (tensor = rsi_safetensors_at(plan->loaded, i)); i++)
        if (!tensor->claimed)
            rsi_reject(problem, "%s: %s has no use for a tensor named %s%s", path,
                       plan->scenario.name, tensor->name, *plan->not_loaded ? lacks.text : "");
    if (!rsi_safetensors_at(plan->loaded, 0))
        rsi_reject(problem, "%s holds no tensors", path);
    if (*plan->not_loaded)
        rsi_append(job->note, sizeof job->note,
                   "%sThe loaded file has no %s; what it lacks is drawn from --seed.",
                   *job->note ? "\n" : "", plan->not_loaded);
}

static const char *mode_name(rsi_mode mode)
{
    return mode == RSI_VERIFY ? "verify" : "run";
}

char *rsi_command_for(const rs_scenario *scenario, rsi_mode mode, const char *program)
{
    char *text = NULL;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    if (!out)
        return NULL;
    rsi_print_quoted(out, program);
    fprintf(out, " %s %s", mode_name(mode), scenario->name);
    rsi_print_arguments(out, &scenario->options, &scenario->defaults);
    if (fclose(out) == 0)
        return text;
    free(text);
    return NULL;
}

/* Of all files that the run reads; "" if there are none. */
static rsi_phrase hash_inputs(const rsi_plan *plan)
{
    uint64_t hash = 0;
    for (int i = 0; i < RSI_MAX_OPTIONS; i++)
        if (plan->files[i].bytes)
            hash = XXH3_64bits_withSeed(plan->files[i].bytes, (size_t)plan->files[i].size, hash);
    return hash ? rsi_format("%016" PRIx64, hash) : rsi_format("%s", "");
}

rsi_outcome rsi_run_scenario(const rs_scenario *scenario, rsi_mode mode, bool quiet, rsi_host *host,
                             rsi_db *db)
{
    rsi_outcome outcome = {.verdict = "error"};
    const char *save = rsi_text_of(&scenario->options, "save");
    rsi_plan *plan = db->problem->status || (save && !rsi_output_check(save, db->path, db->problem))
                         ? NULL
                         : make_plan(scenario, db->problem);
    if (!plan)
        return outcome;

    char *options = rsi_options_json(&scenario->options),
         *command = rsi_command_for(scenario, mode, host->stored_as);
    rsi_phrase blas = rsi_blas_text(), inputs = hash_inputs(plan);
    rsi_job *job = &plan->job;
    job->header = (rsi_run_header){scenario->name,     mode_name(mode),
                                   .options = options, .command = command,
                                   .blas = blas.text,  .inputs = *inputs.text ? inputs.text : NULL};
    job->quiet = quiet;
    job->after_first_step = check_loaded_names;
    job->at_end = save ? rsi_save_records : NULL;
    if (!options || !command)
        rsi_out_of_memory(db->problem);
    if (mode == RSI_VERIFY)
        rsi_add_verifying_variants(plan, db->problem);
    if (!db->problem->status)
        outcome = rsi_execute(job, host, db);
    free(command);
    free(options);
    free_plan(plan);
    return outcome;
}
