/* What the Python package calls besides the bus: a session whose ranks run a Python function.
 * ranksim/_core.py mirrors these declarations, which are private to the two. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "files.h"
#include "session.h"

typedef struct {
    void (*run_rank)(rsi_lane *lane, rs_rank *rank, int variant, int ranks, bool is_subject,
                     bool is_nudged);
    void (*all_ended)(void); /* before anything is printed */
    rsi_keeper keeper;
} rsi_torch_hooks;

/* `argv` is the program's name, the command to store, and options. Returns the exit status. */
RS_API int rsi_torch_main(int argc, char **argv, rsi_torch_hooks *hooks);

RS_API bool rsi_torch_interrupted(void);
RS_API void rsi_torch_next_step(rsi_lane *lane);
RS_API bool rsi_torch_wants_tensors(const rsi_lane *lane);
RS_API void rsi_torch_record(rsi_lane *lane, const char *name, rsi_origin origin, rs_dtype dtype,
                             const rsi_region *region, void *handle);

/* As much as a process's main thread has, and as much again for the interpreter's callers. */
enum { STACK_BYTES = 16 << 20 };

bool rsi_torch_interrupted(void)
{
    return rsi_interrupted();
}

void rsi_torch_next_step(rsi_lane *lane)
{
    rsi_lane_next_step(lane);
}

bool rsi_torch_wants_tensors(const rsi_lane *lane)
{
    return rsi_lane_wants(lane, false);
}

void rsi_torch_record(rsi_lane *lane, const char *name, rsi_origin origin, rs_dtype dtype,
                      const rsi_region *region, void *handle)
{
    const rsi_torch_hooks *hooks = lane->job->arg;
    rsi_piece piece = {name, .origin = origin, .dtype = dtype, .region = *region};
    rsi_lane_record(lane, &piece, &hooks->keeper, handle);
}

static void run_lane(rsi_lane *lane)
{
    const rsi_torch_hooks *hooks = lane->job->arg;
    const rsi_terms *terms = &lane->job->terms;
    const rsi_variant_info *info = &terms->variants[lane->variant];
    /* Getting through the bus is a check in itself, unless a comparison was asked for. */
    lane->checks = !terms->verifying;
    hooks->run_rank(lane, lane->rank, lane->variant, info->ranks, lane->variant == terms->subject,
                    info->role == RSI_NUDGED);
}

static rsi_terms terms_for(const rsi_options *options)
{
    int ranks = (int)rsi_integer_of(options, "ranks");
    if (!rsi_integer_of(options, "reference"))
        return (rsi_terms){.variant_count = 1, .variants = {{"parallel", RSI_PLAIN, 0, ranks}}};
    return (rsi_terms){.variant_count = 4,
                       .subject = 1,
                       .variants = {{"single", RSI_PLAIN, 0, 1},
                                    {"parallel", RSI_PLAIN, 1, ranks},
                                    {"single, nudged", RSI_NUDGED, 0, 1},
                                    {"single, nudged again", RSI_NUDGED, 0, 1}},
                       .verifying = true};
}

static bool read_options(rsi_options *options, int argc, char **argv, rsi_problem *problem)
{
    rsi_option_add(options, (rsi_option){"script", .type = RSI_TEXT}, problem);
    rsi_option_add(options, (rsi_option){"arguments", .type = RSI_TEXT}, problem);
    rsi_add_run_options(options, problem);
    rsi_add_storing_options(options, problem);
    /* The ranks share one interpreter, and take turns with what is global in it. */
    return !problem->status &&
           rsi_parse_arguments(options, argc, argv, &(rsi_arguments){0}, problem) &&
           rsi_apply_settings(options, "jobs=1", problem);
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

static rsi_outcome execute(const rsi_options *options, const char *command, rsi_torch_hooks *hooks,
                           rsi_host *host, rsi_db *db)
{
    const char *script = rsi_text_of(options, "script"), *slash = strrchr(script, '/');
    char *stored_options = rsi_options_json(options);
    rsi_phrase inputs = hash_script(script);
    rsi_job job = {
        .options = options,
        .terms = terms_for(options),
        .header = {slash ? slash + 1 : script, "torchrun", .options = stored_options,
                   .command = command, .inputs = *inputs.text ? inputs.text : NULL},
        .stack_bytes = STACK_BYTES,
        .quiet = true, /* the terminal is the script's */
        .arg = hooks,
        .body = run_lane,
    };
    rsi_outcome outcome = {0};
    if (stored_options)
        outcome = rsi_execute(&job, host, db);
    else
        rsi_out_of_memory(db->problem);
    free(stored_options);
    return outcome;
}

int rsi_torch_main(int argc, char **argv, rsi_torch_hooks *hooks)
{
    rsi_host host;
    rsi_problem problem = {0};
    rsi_options options = {0};
    rsi_db db = {0};
    rsi_outcome outcome = {0};
    rsi_host_begin(&host, argv[0]);
    if (read_options(&options, argc - 1, argv + 1, &problem) &&
        rsi_db_open_to_write(&db, rsi_text_of(&options, "db"), &problem)) {
        outcome = execute(&options, argv[1], hooks, &host, &db);
        hooks->all_ended();
        /* Standard output is the script's alone, or else the JSON's alone. */
        if (!rsi_integer_of(&options, "json"))
            host.screen = (rsi_screen){stderr, host.screen.color && host.interactive};
        rsi_print_outcome(&host, &db, &options, outcome.run, false);
    }
    rsi_db_close(&db);
    return rsi_host_end(&host, &problem, outcome.status);
}
