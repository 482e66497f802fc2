#include <fcntl.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fixtures.h"
#include "toys.h"

/* The tests may themselves run under Slurm or MPI. */
static void leave_any_job(void)
{
    static const char *const variables[] = {"SLURM_ARRAY_TASK_ID", "SLURM_ARRAY_TASK_STEP",
                                            "SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE",
                                            "PMI_SIZE"};
    for (size_t i = 0; i < sizeof variables / sizeof *variables; i++)
        unsetenv(variables[i]);
}

TestSuite(shard, .init = leave_any_job, .timeout = 600);

#define ARRAY(id, first, last, count)                                                              \
    "SLURM_ARRAY_TASK_ID=" #id " SLURM_ARRAY_TASK_MIN=" #first " SLURM_ARRAY_TASK_MAX=" #last      \
    " SLURM_ARRAY_TASK_COUNT=" #count " "

static result under(const char *environment)
{
    return shell("%s '" TOYS "' fuzz open --cases 12 --list --shard auto", environment);
}

Test(shard, the_shards_of_fuzz_and_suite_take_turns_at_the_cases)
{
    const char *const batches[] = {"fuzz conv3d --cases 8 --seed 3", "suite conv3d --quick"};
    for (int b = 0; b < 2; b++)
        for (int i = 0; i < 3; i++)
            cr_expect_str_eq(
                ranksim_ok("%s --list --shard %d/3", batches[b], i).out,
                ranksim_ok("%s --list | awk '(NR - 1) %% 3 == %d'", batches[b], i).out);
    assert_refused(ranksim("fuzz conv3d --shard 3/3"), 2, "the last is 2/3");
    assert_refused(ranksim("suite --shard x"), 2, "--shard needs I/N");
}

Test(shard, merged_shards_of_fuzz_stand_for_the_whole_batch)
{
    for (int i = 0; i < 2; i++)
        with_status(0, toys("fuzz open --n 2 --cases 7 --shard %d/3 --db 's{shard}.db'"
                            " --junit 's{shard}-{shard}.xml'",
                            i));
    cr_assert_str_eq(shell("ls").out, "s0-0.xml\ns0.db\ns1-1.xml\ns1.db\n");
    ranksim_ok("merge s0.db s1.db");
    result whole =
        with_status(0, toys("fuzz open --n 2 --cases 7 --resume | grep -o '^PASS  ./7\\|earlier'"));
    cr_assert_str_eq(whole.out, "PASS  1/7\nearlier\nPASS  2/7\nearlier\nPASS  3/7\n"
                                "PASS  4/7\nearlier\nPASS  5/7\nearlier\nPASS  6/7\n"
                                "PASS  7/7\nearlier\n");
}

Test(shard, a_suite_runs_only_its_shard_and_resumes)
{
    const char *suite = "suite view --quick --shard 1/3 --resume";
    result first = ranksim_ok("%s", suite);
    assert_contains(first.out, "\n2 passed, 0 failed\n");
    cr_assert_str_eq(ranksim_ok("%s | grep -c 'stored earlier'", suite).out, "2\n");
    cr_assert_str_eq(shell("echo '%s'", sql("SELECT tag FROM runs ORDER BY id")).out,
                     ranksim_ok("%s --list | sed 's/.* //'", suite).out);
}

Test(shard, auto_reads_slurm_and_mpi)
{
    static const char *const known[][2] = {
        {ARRAY(2, 0, 3, 4), "2/4"},
        {ARRAY(2, 1, 4, 4), "1/4"},
        {ARRAY(30, 10, 40, 4) "SLURM_ARRAY_TASK_STEP=10", "2/4"},
        {ARRAY(1, 0, 1, 2) "SLURM_PROCID=0 SLURM_NTASKS=3", "1/2"},
        {ARRAY(1, 0, 1, 2) "SLURM_PROCID=2 SLURM_STEP_NUM_TASKS=3", "5/6"},
        {"PMI_RANK=1 PMI_SIZE=3", "1/3"},
        {"OMPI_COMM_WORLD_RANK=4 OMPI_COMM_WORLD_SIZE=5 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1",
         "4/5"},
    };
    for (size_t i = 0; i < sizeof known / sizeof *known; i++) {
        result got = with_status(0, under(known[i][0]));
        assert_contains(got.err, known[i][1]);
        cr_expect_str_eq(got.out, toys("fuzz open --cases 12 --list --shard %s", known[i][1]).out);
    }
}

Test(shard, auto_refuses_what_would_leave_cases_out)
{
    assert_refused(under(""), 2, "finds none");
    assert_refused(under("SLURM_PROCID=0 SLURM_NTASKS=4"), 2, "finds none");
    assert_refused(under(ARRAY(3, 0, 7, 3)), 2, "without gaps");
    assert_refused(under(ARRAY(0, 0, 0, 1) "SLURM_ARRAY_TASK_STEP=0"), 2, "without gaps");
    assert_refused(under("PMI_RANK=3 PMI_SIZE=3"), 2, "$PMI_RANK below $PMI_SIZE");
    assert_refused(under("PMI_RANK=x PMI_SIZE=3"), 2, "whole number in $PMI_RANK");
}

static struct flock lock_on(int log, short type, int command)
{
    struct flock lock = {.l_type = type, .l_len = command == F_SETLK};
    cr_assert_eq(fcntl(log, command, &lock), 0);
    return lock;
}

Test(shard, a_database_that_another_machine_writes_is_refused_until_that_ends)
{
    ranksim_ok("run " TINY);
    int log = open("ranksim.db-wal", O_RDWR | O_CREAT, 0600);
    lock_on(log, F_RDLCK, F_SETLK); /* no machine has the first byte */
    assert_refused(ranksim("run " TINY), 2, "another machine is writing ranksim.db");
    assert_refused(ranksim("sweep " TINY " --seed 1,2"), 2, "another machine");
    assert_refused(ranksim("merge ranksim.db --db all.db"), 2, "another machine");
    close(log);
    ranksim_ok("run " TINY);
    cr_assert_str_eq(sql("SELECT count(*) FROM runs"), "2");
}

Test(shard, a_writer_marks_its_database_and_admits_its_own_machine)
{
    enter_scratch();
    rsi_problem problem = {0};
    rsi_db db;
    cr_assert(rsi_db_open_to_write(&db, "ranksim.db", &problem) && rsi_db_begin(&db) &&
              rsi_db_commit(&db));
    ranksim_ok("run " TINY);
    pid_t other = fork();
    if (other == 0) /* a process does not see its own locks */
        _exit(lock_on(open("ranksim.db-wal", O_RDONLY), F_WRLCK, F_GETLK).l_type != F_RDLCK);
    int status;
    cr_assert(waitpid(other, &status, 0) == other && status == 0);
    rsi_db_close(&db);
    cr_assert_str_eq(shell("ls").out, "ranksim.db\n");
}
