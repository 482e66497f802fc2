#include "shard.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const char DIGITS[] = "0123456789", PLACEHOLDER[] = "{shard}";
static const rsi_shard WHOLE = {0, 1};

enum { MOST_DIGITS = 9 };

void rsi_add_shard_option(rsi_cli *cli)
{
    rsi_add_option(cli,
                   (rsi_option){"shard",
                                "I/N: run every Nth case from the Ith, where I is 0 to N-1; "
                                "auto: ask Slurm or MPI. I replaces {shard} in --db and --junit",
                                RSI_TEXT});
}

static rsi_shard typed_shard(const char *text, rsi_problem *problem)
{
    size_t first = strspn(text, DIGITS);
    const char *rest = text + first + (text[first] == '/');
    size_t second = strspn(rest, DIGITS);
    rsi_shard shard = {strtoll(text, NULL, 10), strtoll(rest, NULL, 10)};
    if (first == 0 || first > MOST_DIGITS || second == 0 || second > MOST_DIGITS ||
        rest[second + strspn(rest + second, " \r")] || shard.count == 0)
        rsi_reject(problem,
                   "--shard needs I/N with I from 0 to N-1, such as 0/4, or auto, not \"%.80s\"",
                   text);
    else if (shard.index >= shard.count)
        rsi_reject(problem,
                   "--shard %s does not exist: shards count from 0, so the last is %" PRId64
                   "/%" PRId64,
                   text, shard.count - 1, shard.count);
    return shard;
}

/* ---- auto ---- */

static int64_t number_in(const char *variable, rsi_problem *problem)
{
    const char *text = getenv(variable);
    if (text && *text && strlen(text) <= MOST_DIGITS && !text[strspn(text, DIGITS)])
        return strtoll(text, NULL, 10);
    rsi_reject(problem, "--shard auto needs a whole number in $%s, not \"%.80s\"", variable,
               text ? text : "");
    return 0;
}

/* A count of 0 outside a job array. */
static rsi_shard place_in_array(rsi_problem *problem)
{
    if (!getenv("SLURM_ARRAY_TASK_ID"))
        return (rsi_shard){0};
    int64_t id = number_in("SLURM_ARRAY_TASK_ID", problem),
            count = number_in("SLURM_ARRAY_TASK_COUNT", problem),
            first = number_in("SLURM_ARRAY_TASK_MIN", problem),
            last = number_in("SLURM_ARRAY_TASK_MAX", problem),
            step =
                getenv("SLURM_ARRAY_TASK_STEP") ? number_in("SLURM_ARRAY_TASK_STEP", problem) : 1;
    if (step == 0 || last != first + (count - 1) * step || id < first || id > last ||
        (id - first) % step) {
        rsi_reject(problem,
                   "--shard auto needs a job array without gaps, but this one has %" PRId64
                   " tasks from %" PRId64 " to %" PRId64 "; give --shard I/N",
                   count, first, last);
        return WHOLE;
    }
    return (rsi_shard){(id - first) / step, count};
}

/* A count of 0 without a launcher. MPI's come first, since mpirun may itself run under srun. A
 * batch script has $SLURM_PROCID and $SLURM_NTASKS although it runs once: only srun sets the
 * step's. */
static rsi_shard place_in_launch(rsi_problem *problem)
{
    static const struct {
        const char *rank, *size;
    } launchers[] = {
        {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
        {"PMI_RANK", "PMI_SIZE"},
        {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
    };
    for (int i = 0; i < RSI_COUNT(launchers); i++) {
        if (!getenv(launchers[i].size))
            continue;
        rsi_shard task = {.index = number_in(launchers[i].rank, problem)};
        task.count = number_in(launchers[i].size, problem);
        if (task.index >= task.count)
            rsi_reject(problem, "--shard auto needs $%s below $%s", launchers[i].rank,
                       launchers[i].size);
        return task;
    }
    return (rsi_shard){0};
}

/* Each job of an array may launch several tasks. */
static rsi_shard automatic_shard(rsi_problem *problem)
{
    rsi_shard job = place_in_array(problem), task = place_in_launch(problem);
    if (!job.count && !task.count)
        rsi_reject(problem, "--shard auto needs a Slurm job array, srun or mpirun, and finds none "
                            "of their variables; give --shard I/N");
    job = job.count ? job : WHOLE;
    task = task.count ? task : WHOLE;
    return (rsi_shard){job.index * task.count + task.index, job.count * task.count};
}

/* ---- The option ---- */

static void put_index_in(rsi_cli *cli, const char *name, char path[PATH_MAX], int64_t index)
{
    rsi_option *option = rsi_option_find(cli->options, name);
    const char *rest = rsi_text_of(cli->options, name);
    if (!rest || !strstr(rest, PLACEHOLDER))
        return;
    *path = '\0';
    for (const char *found; (found = strstr(rest, PLACEHOLDER)); rest = found + strlen(PLACEHOLDER))
        rsi_append(path, PATH_MAX, "%.*s%" PRId64, (int)(found - rest), rest, index);
    rsi_append(path, PATH_MAX, "%s", rest);
    if (strlen(path) == PATH_MAX - 1)
        rsi_reject(&cli->problem, "the path of --%s is too long", name);
    option->text = path;
}

rsi_shard rsi_read_shard(rsi_cli *cli)
{
    const char *text = rsi_text_of(cli->options, "shard");
    if (!text)
        return WHOLE;
    bool is_automatic = rsi_same_name(text, strcspn(text, " \r"), "auto");
    rsi_shard shard =
        is_automatic ? automatic_shard(&cli->problem) : typed_shard(text, &cli->problem);
    put_index_in(cli, "db", cli->shard_files.db, shard.index);
    put_index_in(cli, "junit", cli->shard_files.junit, shard.index);
    if (cli->problem.status || !rsi_take_inputs(cli, cli->options->at, cli->options->count))
        return WHOLE;
    if (is_automatic)
        fprintf(stderr, "This is shard %" PRId64 "/%" PRId64 ".\n", shard.index, shard.count);
    return shard;
}

int64_t rsi_shard_size(rsi_shard shard, int64_t cases)
{
    return (cases - shard.index + shard.count - 1) / shard.count;
}

int64_t rsi_shard_case(rsi_shard shard, int64_t position)
{
    return shard.index + position * shard.count;
}
