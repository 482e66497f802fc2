/* /proc/self/cgroup names the process's cgroup in each hierarchy, and /proc/self/mountinfo says
 * where that hierarchy, or a part of it, can be seen: cgroups(7) and proc(5). A system without
 * those files has no such limits. */
#include "allowance.h"

#include <limits.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "arithmetic.h"
#include "platform.h"

/* The limit that one cgroup's folder sets. */
typedef int64_t limit_reader(const char *folder);

static FILE *open_in(const char *folder, const char *name)
{
    char path[PATH_MAX];
    bool fits = snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path;
    return fits ? fopen(path, "re") : NULL;
}

/* The number at `position` in a file's line. "max", -1 and a missing file all mean no limit. */
static int64_t read_number(const char *folder, const char *name, int position)
{
    char line[64], *rest = line;
    int64_t number = 0;
    FILE *file = open_in(folder, name);
    if (!file)
        return INT64_MAX;
    if (fgets(line, sizeof line, file))
        for (int i = 0; i <= position; i++)
            number = strtoll(rest, &rest, 10);
    fclose(file);
    return number > 0 ? number : INT64_MAX;
}

static int64_t memory_in(const char *folder)
{
    return rsi_min(read_number(folder, "memory.max", 0),
                   read_number(folder, "memory.limit_in_bytes", 0));
}

static int64_t whole_cores(int64_t quota, int64_t period)
{
    return quota == INT64_MAX || period == INT64_MAX ? INT64_MAX : (quota - 1) / period + 1;
}

static int64_t cores_in(const char *folder)
{
    int64_t v2 = whole_cores(read_number(folder, "cpu.max", 0), read_number(folder, "cpu.max", 1));
    int64_t v1 = whole_cores(read_number(folder, "cpu.cfs_quota_us", 0),
                             read_number(folder, "cpu.cfs_period_us", 0));
    return rsi_min(v1, v2);
}

static bool lists(const char *list, const char *word)
{
    for (size_t length;; list += length + 1) {
        length = strcspn(list, ",");
        if (length == strlen(word) && strncmp(list, word, length) == 0)
            return true;
        if (!list[length])
            return false;
    }
}

/* From lines such as "4:cpu,cpuacct:/slurm/job_7". v2's line has "" for its controllers. */
static bool find_own_cgroup(const char *root, const char *controller, char cgroup[PATH_MAX])
{
    FILE *file = open_in(root, "proc/self/cgroup");
    char line[PATH_MAX];
    bool found = false;
    while (file && !found && fgets(line, sizeof line, file)) {
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":");
        found = rest && lists(controllers, controller);
        if (found)
            snprintf(cgroup, PATH_MAX, "%s", strsep(&rest, "\n"));
    }
    if (file)
        fclose(file);
    return found;
}

/* mountinfo writes a space as \040, and a backslash as \134. */
static const char *unescape(char *path)
{
    char *to = path;
    for (const char *from = path; *from; to++) {
        bool escaped = *from == '\\' && strspn(from + 1, "01234567") >= 3;
        *to = (char)(escaped ? (from[1] - '0') * 64 + (from[2] - '0') * 8 + from[3] - '0' : *from);
        from += escaped ? 4 : 1;
    }
    *to = '\0';
    return path;
}

typedef struct {
    const char *top;   /* the cgroup that it shows, which in a container is often not "/" */
    const char *point; /* where */
    const char *type, *options;
} mount;

/* A line is "id parent device top point options tags... - type source options". */
static bool read_mount(char *line, mount *m)
{
    char *tail = strstr(line, " - ");
    if (!tail)
        return false;
    *tail = '\0';
    tail += strlen(" - ");
    for (int skipped = 0; skipped < 3; skipped++)
        strsep(&line, " ");
    char *top = strsep(&line, " "), *point = strsep(&line, " ");
    m->type = strsep(&tail, " ");
    strsep(&tail, " ");
    m->options = strsep(&tail, "\n");
    if (!point || !m->options)
        return false;
    m->top = unescape(top);
    m->point = unescape(point);
    return true;
}

/* From `cgroup` up to the top of the mount; no limit if the mount does not show it. */
static int64_t tightest_in_mount(const char *root, const mount *m, const char *cgroup,
                                 limit_reader *limit_in)
{
    size_t shared = strcmp(m->top, "/") == 0 ? 0 : strlen(m->top);
    if (strncmp(cgroup, m->top, shared) != 0 || (cgroup[shared] && cgroup[shared] != '/') ||
        strncmp(cgroup + shared, "/../", strlen("/../")) == 0)
        return INT64_MAX;
    char folder[PATH_MAX];
    int length = snprintf(folder, sizeof folder, "%s%s%s", root, m->point, cgroup + shared);
    if (length >= (int)sizeof folder)
        return INT64_MAX;

    char *below_top = folder + strlen(root) + strlen(m->point);
    int64_t limit = limit_in(folder);
    for (char *slash; (slash = strrchr(below_top, '/'));) {
        *slash = '\0';
        limit = rsi_min(limit, limit_in(folder));
    }
    return limit;
}

static int64_t tightest(const char *root, const char *controller, limit_reader *limit_in)
{
    /* A controller that is in a v1 hierarchy is absent from v2's. */
    char cgroup[PATH_MAX];
    bool in_v1 = find_own_cgroup(root, controller, cgroup);
    if (!in_v1 && !find_own_cgroup(root, "", cgroup))
        return INT64_MAX;

    int64_t limit = INT64_MAX;
    FILE *mounts = open_in(root, "proc/self/mountinfo");
    char line[2 * PATH_MAX];
    while (mounts && fgets(line, sizeof line, mounts)) {
        mount m;
        if (read_mount(line, &m) && strcmp(m.type, in_v1 ? "cgroup" : "cgroup2") == 0 &&
            (!in_v1 || lists(m.options, controller)))
            limit = rsi_min(limit, tightest_in_mount(root, &m, cgroup, limit_in));
    }
    if (mounts)
        fclose(mounts);
    return limit;
}

int64_t rsi_cgroup_cores(const char *root)
{
    return tightest(root, "cpu", cores_in);
}

int64_t rsi_cgroup_memory(const char *root)
{
    return tightest(root, "memory", memory_in);
}

/* Read once, since that takes longer than a small world's whole life. */
static struct {
    pthread_once_t once;
    int64_t cores, memory;
} own_cgroup = {.once = PTHREAD_ONCE_INIT};

static void read_own_cgroup(void)
{
    own_cgroup.cores = rsi_cgroup_cores("");
    own_cgroup.memory = rsi_cgroup_memory("");
}

int64_t rsi_usable_cores(void)
{
    pthread_once(&own_cgroup.once, read_own_cgroup);
    return rsi_min(rsi_allowed_cores(), own_cgroup.cores);
}

int64_t rsi_usable_memory(void)
{
    pthread_once(&own_cgroup.once, read_own_cgroup);
    return rsi_min((int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), own_cgroup.memory);
}

static int64_t resource_limit(int resource)
{
    struct rlimit limit;
    bool limited = getrlimit(resource, &limit) == 0 && limit.rlim_cur < INT64_MAX;
    return limited ? (int64_t)limit.rlim_cur : INT64_MAX;
}

int64_t rsi_address_space_limit(void)
{
    return rsi_min(resource_limit(RLIMIT_AS), resource_limit(RLIMIT_DATA));
}
