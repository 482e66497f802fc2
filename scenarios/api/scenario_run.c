#include "scenario_run.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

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
    rsi_routes routes;
    rsi_checkpoints checkpoints;
    char not_loaded[RSI_NAME_ROOM], note[512];
    char whole_note[1536]; /* with what has come of the steps so far */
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
                              .routes = &run->routes,
                              .checkpoints = &run->checkpoints,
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
                            !self.refused_input && !run->inputs.loaded.count;
    rsi_forget_persisted(&self);
    rsi_histories_clear(&self.repeats);
    rsi_unwind_scopes(context, -1);
    context->user = NULL;
}

/* ---- From the declaration to the plan ---- */

static bool prepare(scenario_run *run, rsi_problem *problem)
{
    rs_scenario *s = &run->scenario;
    rs_world *world = rs_world_new(1);
    rs_rank *rank = rs_world_attach(world, 0);
    rsi_scenario_rank self = {&s->options, &run->inputs, run->config.steps,
                              .checkpoints = &run->checkpoints};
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
    run->config.restored_steps = run->checkpoints.restored_step;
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
    rsi_side_logs_free(&run->routes.logs);
    rsi_side_logs_free(&run->checkpoints.logs);
    rsi_safetensors_free(run->checkpoints.restored);
    rsi_close_inputs(&run->inputs);
    free(run);
}

/* Once the plan has all its variants. */
static bool begin_side_logs(scenario_run *run, rsi_problem *problem)
{
    const rsi_run_plan *plan = run->routes.plan = &run->config.plan;
    run->routes.counted_to = -1;
    return (rsi_side_logs_begin(&run->routes.logs, plan) &&
            (!run->checkpoints.path || rsi_side_logs_begin(&run->checkpoints.logs, plan))) ||
           rsi_out_of_memory(problem);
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
    run->config.note = run->whole_note;
    run->config.steps = s->options.at[RSI_STEPS_OPTION].integer;
    run->config.arg = run;
    run->config.body = run_variant;
    if (rsi_open_inputs(&run->inputs, s, &run->checkpoints, problem) && prepare(run, problem) &&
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
    if (run && !scenario->prepare && begin_side_logs(run, problem))
        rsi_rehearse(&run->config, problem);
    free_run(run);
    return !problem->status;
}

/* ---- The run ---- */

static void check_loaded_names(scenario_run *run, rsi_problem *problem)
{
    const rsi_loaded_files *loaded = &run->inputs.loaded;
    rsi_phrase lacks = rsi_format(", and the file has no %s", run->not_loaded);
    for (const rsi_loaded_file *file = loaded->files; file < loaded->files + loaded->count;
         file++) {
        if (rsi_unused_name(file->tensors))
            rsi_reject(problem, "%s: %s has no use for a tensor named %s%s", file->path,
                       run->scenario.name, rsi_unused_name(file->tensors),
                       *run->not_loaded ? lacks.text : "");
        if (!rsi_safetensors_at(file->tensors, 0))
            rsi_reject(problem, "%s holds no tensors", file->path);
    }
    if (*run->not_loaded)
        rsi_append(run->note, sizeof run->note,
                   "%sThe loaded file has no %s; what it lacks is drawn from --seed%s.",
                   *run->note ? "\n" : "", run->not_loaded,
                   run->checkpoints.restored ? ", or restored" : "");
}

/* By now the ranks have asked for every name that they know. */
static void check_names(void *arg, rsi_problem *problem)
{
    scenario_run *run = arg;
    const rsi_safetensors *restored = run->checkpoints.restored;
    if (run->inputs.loaded.count)
        check_loaded_names(run, problem);
    if (rsi_unused_name(restored))
        rsi_reject(problem, "%s is of another model or optimizer: this run has no use for its %s",
                   rsi_safetensors_path(restored), rsi_unused_name(restored));
    if (restored)
        rsi_append(run->note, sizeof run->note,
                   "%sRestored after step %" PRId64 ", so only the later steps ran.",
                   *run->note ? "\n" : "", run->checkpoints.restored_step);
}

static void update_note(void *arg, int64_t step, rsi_problem *problem)
{
    scenario_run *run = arg;
    if (!rsi_count_routes(&run->routes, step))
        rsi_out_of_memory(problem);
    memcpy(run->whole_note, run->note, sizeof run->note);
    rsi_note_routes(&run->routes, run->whole_note, sizeof run->whole_note);
}

static void save(void *arg, rsi_db *db, int64_t id, rsi_step_records *records)
{
    scenario_run *run = arg;
    if (run->checkpoints.path)
        rsi_write_checkpoint(&run->checkpoints, &run->scenario, &run->config.plan, db->problem);
    if (run->save)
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

static bool check_outputs(const rsi_scenario_request *request, rsi_db *db)
{
    const char *save = request->save, *checkpoint = request->checkpoint;
    if (save && checkpoint && rsi_are_one_place(save, checkpoint))
        return rsi_reject(db->problem, "--save and --checkpoint would both write %s", checkpoint);
    return (!save || rsi_output_check(save, db->path, db->problem)) &&
           (!checkpoint || rsi_output_check(checkpoint, db->path, db->problem));
}

rsi_run_result rsi_run_scenario(const rs_scenario *scenario, const rsi_scenario_request *request,
                                rsi_db *db)
{
    rsi_run_result result = {.verdict = RSI_ERROR};
    rsi_problem *problem = db->problem;
    if (problem->status || !check_outputs(request, db))
        return result;
    scenario_run *run = new_run(scenario, request->monitor, problem);
    if (!run)
        return result;

    char *options = rsi_options_json(&run->scenario.options),
         *command = rsi_command_for(scenario, request->mode, request->program);
    rsi_phrase blas = rsi_blas_text(), inputs = rsi_hash_inputs(&run->inputs);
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
    run->config.settings.memory_parts = request->memory_parts;
    run->config.after_first_step =
        run->inputs.loaded.count || run->checkpoints.restored ? check_names : NULL;
    run->config.after_round = update_note;
    run->config.at_end = save;
    run->checkpoints.path = request->checkpoint;
    run->save = request->save;
    if (!options || !command)
        rsi_out_of_memory(problem);
    rsi_spares_loaded(&run->inputs.loaded, request->save, true, problem);
    rsi_spares_loaded(&run->inputs.loaded, request->checkpoint, false, problem);
    if (request->mode == RSI_VERIFY)
        plan_verifying(run, problem);
    else
        rsi_plan_follow(&run->config.plan);
    if (!problem->status && begin_side_logs(run, problem))
        result = rsi_run(&run->config, db);
    free(command);
    free(options);
    free_run(run);
    return result;
}
