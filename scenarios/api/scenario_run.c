#include "scenario_run.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "blas.h"
#include "run_options.h"
#include "save.h"
#include "scenario_rank.h"

/* What all ranks of a run share. */
typedef struct {
    rs_scenario scenario; /* with what its prepare function added */
    rsi_scenario_inputs inputs;
    rsi_run_config config;
    rsi_options variant_options[RSI_MAX_DECLARED];
    int first_declared; /* the declared variant that is the plan's first */
    const char *save;
    char not_loaded[RSI_NAME_ROOM], note[512];
} scenario_run;

/* ---- On a rank ---- */

static void run_variant(rsi_run_rank *rank)
{
    scenario_run *run = rank->config->arg;
    const rsi_run_plan *plan = &run->config.plan;
    const rsi_variant *variant = &plan->variants[rank->variant];
    int declared = run->first_declared + variant->twin;
    bool notes_names = rank->variant == plan->subject && rs_rank_index(rank->rank) == 0;
    rsi_scenario_rank self = {.options = &run->variant_options[declared],
                              .inputs = &run->inputs,
                              .steps = run->config.steps,
                              .run = rank,
                              .not_loaded = notes_names ? run->not_loaded : NULL};
    if (!rsi_enter_scenario(rank->rank, &self))
        return;
    rsi_context *context = rsi_context_of(rank->rank);
    context->dtype = variant->dtype;
    context->nudge = variant->nudge;
    context->nudge_seed = variant->nudge_seed;
    context->update_watcher = variant->shows_updates ? &rsi_update_recorder : NULL;
    context->observe = plan->verifying ? rsi_record_observed : NULL;

    run->scenario.variants[declared].body(rank->rank);

    for (int kind = 0; kind < RSI_MEMORY_KINDS; kind++)
        rank->peak_memory[kind] = rs_memory_peak(rank->rank, (rs_memory_kind)kind);
    rank->measured_memory = true;
    rank->has_broken_code = rs_rank_status(rank->rank) == RS_ERR_INVALID && rank->step > 0 &&
                            !self.refused_input && !run->inputs.loaded;
    rsi_histories_clear(&self.repeats);
    rsi_unwind_scopes(context, -1);
    context->user = NULL;
}

/* ---- From the declaration to the plan ---- */

static bool open_inputs(rsi_scenario_inputs *inputs, const rsi_options *options,
                        rsi_problem *problem)
{
    for (int i = 0; i < options->count; i++) {
        const rsi_option *option = &options->at[i];
        rsi_input *file = &inputs->files[i];
        if (option->type != RSI_FILE || option->scope == RSI_OF_COMMAND || option->unset)
            continue;
        if (option->piped)
            *file = *option->piped;
        else
            rsi_input_open(file, option->text, problem);
        if (!problem->status && i == RSI_LOAD_OPTION)
            inputs->loaded = rsi_safetensors_parse(option->text, file->bytes, file->size, problem);
    }
    return !problem->status;
}

static bool prepare(scenario_run *run, rsi_problem *problem)
{
    rs_scenario *s = &run->scenario;
    rs_world *world = rs_world_new(1);
    rs_rank *rank = rs_world_attach(world, 0);
    rsi_scenario_rank self = {&s->options, &run->inputs, run->config.steps};
    if (rsi_prepare_blas(rank) && rsi_enter_scenario(rank, &self) && s->prepare)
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

static void plan_variant(scenario_run *run, int declared)
{
    rs_scenario *s = &run->scenario;
    rsi_options *own = &run->variant_options[declared];
    *own = s->options;
    rsi_option *ranks = rsi_option_find(own, "ranks"), users_ranks = *ranks;
    ranks->least = 1; /* rs_limits binds only the user's value */
    ranks->most = RS_MAX_RANKS;
    rsi_apply_settings(own, s->variants[declared].settings, &s->problem);
    rsi_plan_add(&run->config.plan, s->variants[declared].name, (int)ranks->integer,
                 (rs_dtype)own->at[RSI_DTYPE_OPTION].integer);
    *ranks = users_ranks;
}

static int find_variant(rs_scenario *s, const char *name)
{
    for (int i = 0; i < s->variant_count; i++)
        if (strcmp(s->variants[i].name, name) == 0)
            return i;
    rsi_reject(&s->problem, "a comparison names the variant %s, which is not declared", name);
    return 0;
}

static void plan_rule(rsi_run_plan *plan, rs_scenario *s, const rsi_declared_rule *declared)
{
    rsi_rule *rule = &plan->rules[plan->rule_count++];
    *rule = declared->rule;
    rule->variant = find_variant(s, declared->variant);
    rule->against = find_variant(s, declared->against);
    rule->benchmark = find_variant(s, declared->benchmark);
    if (rule->variant == rule->against)
        rsi_reject(&s->problem, "%s is compared with itself", declared->variant);
    if (rule->same_weights && (rule->against != 0 || plan->variants[0].ranks != 1))
        rsi_reject(&s->problem, "RS_FROM_SAME_WEIGHTS needs the first variant, on one rank, to "
                                "compare against");
}

static void make_plan(scenario_run *run)
{
    rs_scenario *s = &run->scenario;
    rsi_run_plan *plan = &run->config.plan;
    rsi_run_choices chosen = rsi_read_run_options(&s->options);
    run->config.settings = chosen.settings;
    run->first_declared = chosen.with_reference ? 0 : s->variant_count - 1;
    for (int i = run->first_declared; i < s->variant_count; i++)
        plan_variant(run, i);
    for (int i = 0; chosen.with_reference && i < s->rule_count; i++)
        plan_rule(plan, s, &s->rules[i]);
    snprintf(plan->nonfinite_allowed, sizeof plan->nonfinite_allowed, "%s",
             s->nonfinite_allowed ? s->nonfinite_allowed : "");
}

static void plan_verifying(scenario_run *run, rsi_problem *problem)
{
    const rs_scenario *s = &run->scenario;
    rsi_run_plan *plan = &run->config.plan;
    if (plan->subject == 0) {
        rsi_reject(problem, "verify needs a reference, but %s",
                   s->variant_count > 1 ? "--no-reference leaves it out"
                                        : "the scenario has only one variant");
        return;
    }
    rs_dtype dtype = plan->variants[plan->subject].dtype;
    rsi_verify_means means = {
        .in_f64 = !s->low_precision && dtype != RS_F64,
        .shuffled = true,
        .coarsest = rs_dtype_epsilon(s->low_dtype) > rs_dtype_epsilon(dtype) ? s->low_dtype : dtype,
    };
    rsi_plan_verify(plan, means);

    if (s->low_precision)
        rsi_append(run->note, sizeof run->note,
                   "Not checked in f64, since %s rounds to %s. Checks: differences against the "
                   "measured noise, ",
                   s->low_precision, rs_dtype_name(s->low_dtype));
    else
        rsi_append(run->note, sizeof run->note, "Checks: differences in f64, ");
    if (means.in_f64)
        rsi_append(run->note, sizeof run->note, "%s errors against one rank's, ",
                   rs_dtype_name(means.coarsest));
    rsi_append(run->note, sizeof run->note, "replicas, %d shuffled schedules.", RSI_REPEATS);
}

static void free_run(scenario_run *run)
{
    if (!run)
        return;
    rsi_safetensors_free(run->inputs.loaded);
    for (int i = 0; i < RSI_MAX_OPTIONS; i++)
        rsi_input_close(&run->inputs.files[i]);
    free(run);
}

/* NULL after a problem. */
static scenario_run *new_run(const rs_scenario *scenario, rsi_monitor monitor, rsi_problem *problem)
{
    scenario_run *run = calloc(1, sizeof *run);
    if (!run) {
        rsi_out_of_memory(problem);
        return NULL;
    }
    rs_scenario *s = &run->scenario;
    *s = *scenario;
    run->config.monitor = monitor;
    run->config.note = run->note;
    run->config.steps = s->options.at[RSI_STEPS_OPTION].integer;
    run->config.arg = run;
    run->config.body = run_variant;
    if (open_inputs(&run->inputs, &s->options, problem) && prepare(run, problem) &&
        !s->problem.status)
        make_plan(run);
    if (s->problem.status)
        rsi_reject(problem, "scenario %s: %s", s->name, s->problem.text);
    if (!problem->status)
        return run;
    free_run(run);
    return NULL;
}

bool rsi_check_options(const rs_scenario *scenario, rsi_monitor monitor, rsi_problem *problem)
{
    scenario_run *run = new_run(scenario, monitor, problem);
    if (run && !scenario->prepare)
        rsi_rehearse(&run->config, problem);
    free_run(run);
    return !problem->status;
}

/* ---- The run ---- */

/* By now the ranks have asked for every name that they know. */
static void check_loaded_names(void *arg, rsi_problem *problem)
{
    scenario_run *run = arg;
    const rsi_safetensors *loaded = run->inputs.loaded;
    const char *path = rsi_safetensors_path(loaded);
    rsi_phrase lacks = rsi_format(", and the file has no %s", run->not_loaded);
    const rsi_stored *tensor;
    for (int64_t i = 0; (tensor = rsi_safetensors_at(loaded, i)); i++)
        if (!tensor->claimed)
            rsi_reject(problem, "%s: %s has no use for a tensor named %s%s", path,
                       run->scenario.name, tensor->name, *run->not_loaded ? lacks.text : "");
    if (!rsi_safetensors_at(loaded, 0))
        rsi_reject(problem, "%s holds no tensors", path);
    if (*run->not_loaded)
        rsi_append(run->note, sizeof run->note,
                   "%sThe loaded file has no %s; what it lacks is drawn from --seed.",
                   *run->note ? "\n" : "", run->not_loaded);
}

static void save(void *arg, rsi_db *db, int64_t id, rsi_step_records *records)
{
    const scenario_run *run = arg;
    rsi_save_records(run->save, &run->config.plan, records, db, id);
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
static rsi_phrase hash_inputs(const rsi_scenario_inputs *inputs)
{
    uint64_t hash = 0;
    for (const rsi_input *file = inputs->files; file < inputs->files + RSI_MAX_OPTIONS; file++)
        if (file->bytes)
            hash = XXH3_64bits_withSeed(file->bytes, (size_t)file->size, hash);
    return hash ? rsi_format("%016" PRIx64, hash) : rsi_format("%s", "");
}

rsi_run_result rsi_run_scenario(const rs_scenario *scenario, const rsi_scenario_request *request,
                                rsi_db *db)
{
    rsi_run_result result = {.verdict = RSI_ERROR};
    rsi_problem *problem = db->problem;
    if (problem->status || (request->save && !rsi_output_check(request->save, db->path, problem)))
        return result;
    scenario_run *run = new_run(scenario, request->monitor, problem);
    if (!run)
        return result;

    char *options = rsi_options_json(&scenario->options),
         *command = rsi_command_for(scenario, request->mode, request->program);
    rsi_phrase blas = rsi_blas_text(), inputs = hash_inputs(&run->inputs);
    run->config.header = (rsi_run_header){.scenario = scenario->name,
                                          .mode = mode_name(request->mode),
                                          .tag = request->tag,
                                          .options = options,
                                          .command = command,
                                          .version = rs_version(),
                                          .build = request->machine->build,
                                          .blas = blas.text,
                                          .cpu = request->machine->cpu,
                                          .inputs = *inputs.text ? inputs.text : NULL,
                                          .has_dtypes = true};
    run->config.settings.strict = request->strict;
    run->config.after_first_step = run->inputs.loaded ? check_loaded_names : NULL;
    run->config.at_end = request->save ? save : NULL;
    run->save = request->save;
    if (!options || !command)
        rsi_out_of_memory(problem);
    if (request->mode == RSI_VERIFY)
        plan_verifying(run, problem);
    else
        rsi_plan_follow(&run->config.plan);
    if (!problem->status)
        result = rsi_run(&run->config, db);
    free(command);
    free(options);
    free_run(run);
    return result;
}
