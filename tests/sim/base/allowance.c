/* Cgroup limits, on made-up trees. */
#include "allowance.h"

#include "support.h"

SUITE(allowance);

#define V2_MOUNT "30 1 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"

static void describe(const char *cgroups, const char *mounts)
{
    shell("mkdir -p proc/self");
    write_file("proc/self/cgroup", cgroups, strlen(cgroups));
    write_file("proc/self/mountinfo", mounts, strlen(mounts));
}

static void set(const char *folder, const char *name, const char *value)
{
    cr_assert_eq(shell("mkdir -p '%s' && echo '%s' >'%s/%s'", folder, value, folder, name).status,
                 0);
}

static void assert_limits(int64_t memory, int64_t cores)
{
    cr_assert_eq(rsi_cgroup_memory("."), memory);
    cr_assert_eq(rsi_cgroup_cores("."), cores);
}

Test(allowance, v2_takes_the_tightest_of_a_cgroup_and_its_ancestors)
{
    describe("0::/slurm/job_7/step_0\n", "25 1 8:1 / / rw - ext4 /dev/sda1 rw\n" V2_MOUNT);
    set("cg/slurm/job_7/step_0", "memory.max", "max");
    set("cg/slurm/job_7/step_0", "cpu.max", "max 100000");
    set("cg/slurm/job_8", "memory.max", "1000");
    assert_limits(INT64_MAX, INT64_MAX);
    set("cg/slurm", "memory.max", "8589934592");
    set("cg/slurm", "cpu.max", "250000 100000");
    assert_limits(8589934592, 3);
    set("cg/slurm/job_7/step_0", "memory.max", "4096");
    set("cg/slurm/job_7/step_0", "cpu.max", "800000 100000");
    assert_limits(4096, 3);
}

Test(allowance, a_container_with_its_own_namespace_has_its_limits_at_the_top)
{
    describe("0::/\n", V2_MOUNT);
    set("cg", "memory.max", "5000");
    set("cg", "cpu.max", "10000 100000");
    assert_limits(5000, 1);
}

Test(allowance, v1_has_a_hierarchy_for_each_controller)
{
    describe("5:cpuset:/other\n4:memory:/job/task\n3:cpuacct,cpu:/batch\n0::/\n",
             V2_MOUNT "31 1 0:27 / /mem rw - cgroup cgroup rw,memory\n"
                      "32 1 0:28 / /set rw - cgroup cgroup rw,cpuset\n"
                      "33 1 0:29 / /cpu rw - cgroup cgroup rw,cpuacct,cpu\n");
    set("mem/job/task", "memory.limit_in_bytes", "9223372036854771712");
    set("mem/job", "memory.limit_in_bytes", "7000");
    set("cpu/batch", "cpu.cfs_quota_us", "-1");
    set("cpu/batch", "cpu.cfs_period_us", "50000");
    assert_limits(7000, INT64_MAX);
    set("cpu/batch", "cpu.cfs_quota_us", "200000");
    assert_limits(7000, 4);
}

Test(allowance, a_mount_may_show_only_part_of_a_hierarchy)
{
    static const char mounts[] = "31 1 0:27 /a\\134x2db /my\\040cg ro - cgroup cgroup rw,memory\n";
    set("my cg", "memory.limit_in_bytes", "9000");
    set("my cg/inner", "memory.limit_in_bytes", "6000");
    describe("4:memory:/a\\x2db\n", mounts);
    assert_limits(9000, INT64_MAX);
    describe("4:memory:/a\\x2db/inner\n", mounts);
    assert_limits(6000, INT64_MAX);
    describe("4:memory:/a\\x2dbc\n", mounts);
    assert_limits(INT64_MAX, INT64_MAX);
}

Test(allowance, missing_and_malformed_files_set_no_limit)
{
    enter_scratch();
    assert_limits(INT64_MAX, INT64_MAX);
    describe("nonsense\n\n0::/\n", "\n - \n1 2 - cgroup2\n" V2_MOUNT);
    set("cg", "memory.max", "");
    set("cg", "cpu.max", "5000 0");
    assert_limits(INT64_MAX, INT64_MAX);
}
