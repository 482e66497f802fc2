/* A program of scenarios with known faults and rules, for the batch commands to work on. With
 * ONLY set in the environment it has just the first, like a user's program. */
#define RS_NO_MAIN
#include <pthread.h>
#include <ranksim.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void record_value(rs_rank *r, double value)
{
    while (rs_next_step(r))
        rs_record(r, "y", rs_full(r, rs_default_dtype(r), RS_SHAPE(2), value));
}

static void right(rs_rank *r)
{
    record_value(r, 1);
}

static void declare_pair(rs_scenario *s, void (*parallel)(rs_rank *r))
{
    rs_variant(s, "single", right, "ranks=1");
    rs_variant(s, "parallel", parallel, "");
    rs_compare(s, "parallel", "single", "*", 0, 0);
}

/* ---- Wrong from 3 ranks and 5 rows if fused; hangs from 2 ranks if it skips. ---- */

static void faulty(rs_rank *r)
{
    if (rs_chose(r, "sync", "skip") && rs_rank_index(r) > 0)
        rs_bus_barrier(rs_world_group(r), NULL);
    bool wrong = rs_int(r, "ranks") >= 3 && rs_int(r, "rows") >= 5 && rs_switch(r, "fused");
    record_value(r, wrong && !rs_switch(r, "fixed") ? 2 : 1);
}

RS_SCENARIO(faulty, s, "Two faults")
{
    rs_param_int(s, "rows", 8, "");
    rs_param_shape(s, "pad", "1", "");
    rs_param_real(s, "lr", 0.5, "");
    rs_param_switch(s, "fused", false, "");
    rs_param_switch(s, "noise", false, "");
    rs_param_switch(s, "fixed", false, "");
    rs_param_choice(s, "sync", "none|skip|never-drawn", "");
    rs_fuzz_ranges(s, "rows=1..500 pad=1..3|1..3x2..4 lr=0.25|1e-3 sync=none|skip");
    declare_pair(s, faulty);
}

/* ---- Legal in one draw of 45. ---- */

static void require_multiple(rs_rank *r, const char *size, const char *a, const char *b)
{
    if (rs_int(r, size) % (rs_int(r, a) * rs_int(r, b)) != 0)
        rs_fail(r, "--%s must be a multiple of --%s times --%s", size, a, b);
}

static void check_divisible(rs_scenario *s, rs_rank *r)
{
    require_multiple(r, "ranks", "tp", "pp");
    require_multiple(r, "hidden", "heads", "tp");
    require_multiple(r, "batch", "pp", "micro");
    require_multiple(r, "vocab", "tp", "heads");
}

RS_SCENARIO(divisible, s, "Many rules")
{
    static const char *const names[] = {"tp", "pp", "heads", "micro", "hidden", "batch", "vocab"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        rs_param_int(s, names[i], 1, "");
    rs_fuzz_ranges(s, "tp=1..4 pp=1..4 heads=1..4 micro=1..3 hidden=1..64 batch=1..24 vocab=1..64");
    declare_pair(s, right);
    rs_prepare(s, check_divisible);
}

/* ---- Two options that can only shrink together, in a variant that ends in an error. ---- */

static void check_tied(rs_scenario *s, rs_rank *r)
{
    if (rs_int(r, "from") != rs_int(r, "to"))
        rs_fail(r, "--from and --to must be equal");
}

static void refusing(rs_rank *r)
{
    if (rs_int(r, "from") >= 4)
        rs_fail(r, "too late to refuse");
    right(r);
}

RS_SCENARIO(tied, s, "Tied options")
{
    rs_param_int(s, "from", 1, "");
    rs_param_int(s, "to", 1, "");
    rs_fuzz_ranges(s, "from=1..30 to=1..30");
    declare_pair(s, refusing);
    rs_prepare(s, check_tied);
}

/* ---- No prepare function: a layer refuses sizes. With --late, so does the first step. ---- */

static void layered(rs_rank *r)
{
    rs_nn_column_linear(r, "up", 2, rs_int(r, "out"), rs_world_group(r));
    if (rs_switch(r, "late") && rs_next_step(r))
        rs_fail(r, "too late to refuse");
    right(r);
}

RS_SCENARIO(unprepared, s, "Sizes that only a layer checks")
{
    rs_param_int(s, "out", 12, "");
    rs_param_switch(s, "late", false, "");
    declare_pair(s, layered);
}

/* ---- Ranges and events that the test chooses. ---- */

static void eventful(rs_rank *r)
{
    if (rs_int(r, "n") == 3 && getenv("INTERRUPT")) {
        if (rs_rank_index(r) == 0)
            raise(SIGINT);
        while (rs_bus_barrier(rs_world_group(r), NULL) == RS_OK) {
        }
    }
    if (rs_int(r, "n") == 7)
        rs_full(r, RS_F32, RS_SHAPE(1 << 20), 0);
    rs_check(r, rs_int(r, "n") != 13, "<a href=\"x\">&]]> \001 \xFF");
    right(r);
}

RS_SCENARIO(open, s, "As the environment says")
{
    rs_param_int(s, "n", 1, "");
    rs_param_shape(s, "to", "-1", "");
    rs_fuzz_ranges(s, getenv("RANGES"));
    rs_limits(s, getenv("LIMITS"));
    declare_pair(s, eventful);
}

/* ---- What case 1 may do to a batch whose cases run side by side. ---- */

enum { FIRST_MISHAP = 5 }; /* among the events */

static int64_t prepared_for;

static bool has_helper;
static pid_t helped_process;

static void *help(void *arg)
{
    for (;;)
        pause();
    return NULL;
}

/* False if it was there already. */
static bool leave_mark(void)
{
    FILE *mark = fopen("mark", "wx");
    return mark && fclose(mark) == 0;
}

static void wait_for_mark(void)
{
    for (int tries = 0; tries < 20000 && access("mark", F_OK) != 0; tries++)
        usleep(1000);
}

/* Case 2 lacks memory until case 1 has made room, which that does only after a first attempt. */
static void need_room(rs_rank *r)
{
    if (access("room", F_OK) == 0)
        return;
    leave_mark();
    rs_empty(r, RS_F32, RS_SHAPE((int64_t)1 << 46));
}

static void make_room(rs_rank *r)
{
    wait_for_mark();
    usleep(100000); /* an attempt that did not wait for this case would come sooner */
    rs_check(r, rename("mark", "room") == 0, "case 2 has made no attempt");
}

static void note_case(rs_scenario *s, rs_rank *r)
{
    prepared_for = rs_int(r, "n");
    if (rs_chose(r, "event", "thread") && !has_helper) {
        has_helper = pthread_create(&(pthread_t){0}, NULL, help, NULL) == 0;
        helped_process = getpid();
    }
    if (rs_chose(r, "event", "crowd") && prepared_for == 2)
        need_room(r);
}

/* Case 1 goes on only when case 2 has printed. */
static void meet(rs_rank *r)
{
    int n = (int)rs_int(r, "n");
    if (n == 1)
        wait_for_mark();
    printf("case %d says %d\n", n, (int)prepared_for);
    fprintf(stderr, "case %d warns\n", n);
    rs_check(r, leave_mark() == (n == 2), "the cases did not meet");
}

/* Each of these happens only the first time. */
static void go_wrong_once(rs_rank *r)
{
    fputs("last words\n", stderr);
    if (rs_chose(r, "event", "crash"))
        raise(SIGUSR1);
    else if (rs_chose(r, "event", "exit"))
        _exit(42);
    else if (rs_chose(r, "event", "leave"))
        exit(0);
    else
        rs_fail(r, "refused once");
}

static void sharing(rs_rank *r)
{
    bool leads = rs_rank_index(r) == 0, acts = leads && rs_int(r, "n") == 1;
    if (leads && rs_chose(r, "event", "meet"))
        meet(r);
    if (acts && rs_chose(r, "event", "crowd"))
        make_room(r);
    if (acts && rs_choice(r, "event") >= FIRST_MISHAP && leave_mark())
        go_wrong_once(r);
    rs_check(r, !has_helper || helped_process == getpid(), "the helper thread is gone");
    while (rs_next_step(r)) {
        if (acts && rs_chose(r, "event", "grow") && rs_step(r) == 2) {
            usleep(800000); /* until its first step has been stored */
            rs_empty(r, RS_F32, RS_SHAPE(1 << 20));
        }
        rs_record(r, "y", rs_full(r, rs_default_dtype(r), RS_SHAPE(2), 1));
    }
}

RS_SCENARIO(sharing, s, "Globals, output, memory and crashes")
{
    rs_defaults(s, "steps=2");
    rs_param_int(s, "n", 1, "");
    rs_param_choice(s, "event", "none|meet|grow|thread|crowd|crash|exit|leave|refuse", "");
    declare_pair(s, sharing);
    rs_prepare(s, note_case);
}

int main(int argc, char **argv)
{
    const rs_scenario_entry *all[] = {&rs_scenario_faulty, &rs_scenario_divisible,
                                      &rs_scenario_tied,   &rs_scenario_unprepared,
                                      &rs_scenario_open,   &rs_scenario_sharing};
    return rs_main(argc, argv, all, getenv("ONLY") ? 1 : (int)(sizeof all / sizeof all[0]));
}
