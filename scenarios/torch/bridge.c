/* The front end for PyTorch: a run whose ranks call a Python function. ranksim/_core.py mirrors
 * these declarations, which are private to the two. */
#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "files.h"
#include "follow.h"
#include "host.h"
#include "request.h"
#include "run.h"

typedef struct {
    /* Sets `*finished` as its last act: ctypes swallows exceptions, so a return proves nothing. */
    void (*run_rank)(rsi_run_rank *self, rs_rank *rank, int variant, int ranks, bool is_subject,
                     bool shows_updates, bool follows, bool *finished);
    void (*all_ended)(void); /* before anything is printed */
    rsi_record_source records;
} rsi_torch_hooks;

/* `words` are those of rsi_request_write. Returns the exit status. */
RS_API int rsi_torch_main(char **words, rsi_torch_hooks *hooks);

RS_API bool rsi_torch_interrupted(void);
RS_API void rsi_torch_next_step(rsi_run_rank *self);
RS_API bool rsi_torch_wants_tensors(const rsi_run_rank *self);
RS_API void rsi_torch_record(rsi_run_rank *self, const char *name, rsi_record_kind kind,
                             rsi_origin origin, rs_dtype dtype, const rsi_region *region,
                             const void *before, int64_t pushed, void *handle);
RS_API void rsi_torch_rounds_to(rsi_run_rank *self, rs_dtype dtype);
RS_API void rsi_torch_nudge(const rsi_run_rank *self, const char *name, double *weights,
                            int64_t count);
RS_API int64_t rsi_torch_follow(rsi_run_rank *self, const char *name, const rsi_region *region,
                                double *gradient, double *weights);

/* As much as a process's main thread has, and as much again for the interpreter's callers. */
enum { STACK_BYTES = 16 << 20 };

bool rsi_torch_interrupted(void)
{
    return rsi_interrupted();
}

void rsi_torch_next_step(rsi_run_rank *self)
{
    rsi_run_next_step(self);
}

bool rsi_torch_wants_tensors(const rsi_run_rank *self)
{
    return rsi_run_wants(self, false);
}

void rsi_torch_record(rsi_run_rank *self, const char *name, rsi_record_kind kind, rsi_origin origin,
                      rs_dtype dtype, const rsi_region *region, const void *before, int64_t pushed,
                      void *handle)
{
    const rsi_torch_hooks *hooks = self->config->arg;
    rsi_run_record(self, &(rsi_record){name, kind, origin, dtype, *region, before, pushed},
                   &hooks->records, handle);
}

/* The reference has had its first step before any twin starts, whatever the turns' lengths. */
void rsi_torch_rounds_to(rsi_run_rank *self, rs_dtype dtype)
{
    if (self->variant == 0 && self->step <= 1)
        rsi_plan_rounds_to((rsi_run_plan *)&self->config->plan, dtype);
}

void rsi_torch_nudge(const rsi_run_rank *self, const char *name, double *weights, int64_t count)
{
    rsi_nudge_weights(self, name, weights, count);
}

int64_t rsi_torch_follow(rsi_run_rank *self, const char *name, const rsi_region *region,
                         double *gradient, double *weights)
{
    return rsi_follow(self, name, region, gradient, weights);
}

static void run_script(rsi_run_rank *self)
{
    const rsi_torch_hooks *hooks = self->config->arg;
    const rsi_run_plan *plan = &self->config->plan;
    const rsi_variant *variant = &plan->variants[self->variant];
    bool finished = false;
    hooks->run_rank(self, self->rank, self->variant, variant->ranks, self->variant == plan->subject,
                    variant->shows_updates, variant->leader != 0, &finished);
    if (!finished)
        rs_rank_fail(self->rank, RS_ERR_SYSTEM, "ranksim's Python side failed; see above");
}

/* A script does not say its dtype, so the plan has the finest until the reference shows another. */
static void make_plan(rsi_run_plan *plan, const rsi_script_request *request)
{
    plan->is_script = true;
    if (request->with_reference)
        rsi_plan_add(plan, "single", 1, RS_F64);
    rsi_plan_add(plan, "parallel", request->ranks, RS_F64);
    if (request->with_reference)
        rsi_plan_verify(plan, (rsi_verify_means){.coarsest = RS_F64});
}

/* "" for a module, which is no file. */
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

static rsi_run_result run(const rsi_script_request *request, rsi_torch_hooks *hooks,
                          const rsi_machine *machine, rsi_db *db)
{
    const char *slash = strrchr(request->script, '/');
    rsi_phrase inputs = hash_script(request->script);
    rsi_run_config config = {
        .settings = request->settings,
        .header = {.scenario = slash ? slash + 1 : request->script,
                   .mode = "torchrun",
                   .tag = *request->tag ? request->tag : NULL,
                   .options = request->stored_options,
                   .command = request->command,
                   .version = rs_version(),
                   .build = machine->build,
                   .cpu = machine->cpu,
                   .inputs = *inputs.text ? inputs.text : NULL},
        .monitor = rsi_host_monitor(NULL), /* the terminal is the script's */
        .stack_bytes = STACK_BYTES,
        .arg = hooks,
        .body = run_script,
    };
    make_plan(&config.plan, request);
    return rsi_run(&config, db);
}

int rsi_torch_main(char **words, rsi_torch_hooks *hooks)
{
    rsi_host host;
    rsi_problem problem = {0};
    rsi_script_request request;
    rsi_db db = {0};
    rsi_run_result result = {0};
    bool understood = rsi_request_read(&request, words, &problem);
    rsi_host_begin(&host, request.program);
    if (understood && rsi_host_open(&db, request.database, true, &problem) &&
        rsi_host_prepare_to_run(&host, &problem)) {
        result = run(&request, hooks, &host.machine, &db);
        hooks->all_ended();
        /* Standard output is the script's alone, or else the JSON's alone. */
        if (!request.as_json)
            host.screen = (rsi_screen){stderr, host.screen.color && host.interactive};
        rsi_print_run(&host, &db, result.run, request.as_json, false);
    }
    rsi_db_close(&db);
    return rsi_host_end(&host, &problem, rsi_exit_status(result.verdict));
}
