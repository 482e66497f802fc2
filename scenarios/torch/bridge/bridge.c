/* The front end for PyTorch: a run whose ranks stand in for Python processes. */
#include "bridge.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "files.h"
#include "host.h"
#include "json_text.h"
#include "request.h"
#include "run.h"
#include "script_rank.h"
#include "summary.h"

struct rsi_session {
    rsi_script_request request;
    rsi_host host;
    pthread_mutex_t printing;
};

bool rsi_torch_interrupted(void)
{
    return rsi_interrupted();
}

rsi_session *rsi_torch_open(char **words, int *status)
{
    rsi_problem problem = {0};
    rsi_session opened = {0}, *session = NULL;
    rsi_db db = {0};
    bool understood = rsi_request_read(&opened.request, words, &problem);
    rsi_host_begin(&opened.host, opened.request.program);
    if (understood && rsi_host_open(&db, opened.request.database, true, &problem) &&
        rsi_host_prepare_to_run(&opened.host, &problem)) {
        session = malloc(sizeof *session);
        if (!session)
            rsi_out_of_memory(&problem);
    }
    rsi_db_close(&db);
    if (!session) {
        *status = rsi_host_end(&opened.host, &problem, RSI_EXIT_PASSED);
        return NULL;
    }
    *session = opened;
    pthread_mutex_init(&session->printing, NULL);
    /* Standard output is the script's alone, or else the JSON's alone. */
    if (!session->request.as_json)
        session->host.screen =
            (rsi_screen){stderr, session->host.screen.color && session->host.interactive};
    return session;
}

int rsi_torch_close(rsi_session *session, int status)
{
    status = rsi_host_end(&session->host, &(rsi_problem){0}, status);
    pthread_mutex_destroy(&session->printing);
    free(session);
    return status;
}

/* A script does not say its dtype, so the plan has the finest until the reference shows another. */
static void make_plan(rsi_run_plan *plan, int ranks, bool with_reference)
{
    plan->is_script = true;
    if (with_reference)
        rsi_plan_add(plan, "single", 1, RS_F64);
    rsi_plan_add(plan, "parallel", ranks, RS_F64);
    if (with_reference)
        rsi_plan_verify(plan, (rsi_verify_means){.coarsest = RS_F64});
}

/* "" for a module or a command, which is no file. */
static rsi_phrase hash_script(const char *path)
{
    rsi_problem unreadable = {0};
    rsi_input file;
    rsi_phrase hash = {""};
    if (rsi_input_open(&file, path, &unreadable))
        hash = rsi_format("%016" PRIx64, XXH3_64bits(file.bytes, (size_t)file.size));
    rsi_input_close(&file);
    return hash;
}

/* A world that a command makes has the size that its members say. For free(). */
static char *options_of_world(const char *stored, json_t *world)
{
    json_t *options = json_loads(stored, 0, NULL), *verify = json_object_get(world, "verify");
    bool set = json_object_set(options, "ranks", json_object_get(world, "ranks")) == 0 &&
               (!verify || json_object_set(options, "verify", verify) == 0);
    char *text = set ? rsi_json_dump(options, JSON_COMPACT) : NULL;
    json_decref(options);
    return text;
}

static rsi_run_result run(const rsi_session *session, json_t *world, rsi_ask_fn *ask, rsi_db *db)
{
    const rsi_script_request *request = &session->request;
    int ranks = (int)json_integer_value(json_object_get(world, "ranks"));
    char *options = options_of_world(request->stored_options, world);
    rsi_phrase inputs = hash_script(request->script);
    rsi_run_config config = {
        .settings = request->settings,
        .header = {.scenario = rsi_file_name(request->script),
                   .mode = request->is_exec ? "exec" : "torchrun",
                   .tag = *request->tag ? request->tag : NULL,
                   .options = options,
                   .command = request->command,
                   .version = rs_version(),
                   .build = session->host.machine.build,
                   .cpu = session->host.machine.cpu,
                   .inputs = *inputs.text ? inputs.text : NULL},
        .monitor = rsi_host_monitor(NULL), /* the terminal is the script's */
        .body = rsi_serve_script_rank,
        .stores_system_failures = true,
        .add_findings = rsi_conclude_script,
    };
    make_plan(&config.plan, ranks, json_is_true(json_object_get(world, "reference")));

    rsi_run_result result = {0};
    rsi_script_run *script =
        options ? rsi_script_run_new(&config.plan, json_object_get(world, "merged"), ask) : NULL;
    config.arg = script;
    if (script) {
        script->is_silent = json_is_true(json_object_get(world, "is_silent"));
        config.note = script->note;
        result = rsi_run(&config, db);
    } else {
        rsi_out_of_memory(db->problem);
    }
    rsi_script_run_end(script);
    free(options);
    return result;
}

static json_t *summary_text(rsi_db *db, int64_t run)
{
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    if (out)
        rsi_print_summary(db, (rsi_screen){out}, run, false);
    json_t *summary = out && fclose(out) == 0 ? rsi_json_text(text) : NULL;
    free(text);
    return summary;
}

/* `run` is 0 if there is none to speak of. */
static void report(rsi_db *db, int64_t run, rsi_ask_fn *ask)
{
    static const char LOSSES[] = "SELECT ifnull(loss, 'NaN') AS loss FROM losses JOIN variants"
                                 " USING (run, variant) WHERE run = ? AND under_test ORDER BY step";
    json_t *told = json_pack("{ss}", "ask", "report"), *answer = NULL;
    if (db->problem->status) {
        json_object_set_new(told, "problem", rsi_json_text(db->problem->text));
    } else if (run) {
        rsi_json_put(db, told, "summary", rsi_summary_json(db, run));
        rsi_json_put(db, told, "text", summary_text(db, run));
        rsi_json_put(db, told, "losses",
                     rsi_json_rows(db, rsi_db_query(db, LOSSES, "i", run), false));
    }
    char *text = told ? rsi_json_dump(told, JSON_COMPACT) : NULL;
    if (text)
        ask(text, (void *)&answer);
    else
        rsi_out_of_memory(db->problem);
    free(text);
    json_decref(answer);
    json_decref(told);
}

int rsi_torch_run(rsi_session *session, const char *world_text, rsi_ask_fn *ask)
{
    rsi_problem problem = {0};
    rsi_db db = {.problem = &problem};
    rsi_run_result result = {0};
    json_t *world = json_loads(world_text, 0, NULL);
    const char *scratch = json_string_value(json_object_get(world, "scratch"));
    if (!world)
        rsi_out_of_memory(&problem);
    else if (rsi_host_open(&db, scratch ? scratch : session->request.database, true, &problem))
        result = run(session, world, ask, &db);

    pthread_mutex_lock(&session->printing);
    if (!scratch && !json_is_true(json_object_get(world, "is_unprinted")))
        rsi_print_run(&session->host, &db, result.run, session->request.as_json, false);
    /* Its launcher has been given the finding. */
    if (problem.status == RS_ERR_INVALID && json_is_true(json_object_get(world, "is_silent"))) {
        problem = (rsi_problem){0};
        result.verdict = RSI_FAIL;
    }
    if (json_is_true(json_object_get(world, "is_reported")))
        report(&db, result.run, ask);
    rsi_db_close(&db);
    json_decref(world);
    int status = rsi_host_conclude(&session->host, &problem, rsi_exit_status(result.verdict));
    pthread_mutex_unlock(&session->printing);
    return status;
}
