#include "platform.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

void rsi_copy_past_cache(void *to, const void *from, size_t bytes)
{
    size_t done = 0;
#ifdef __SSE2__ /* an ordinary store reads its cache line first */
    if (bytes >= 16384) {
        done = -(uintptr_t)to % sizeof(__m128i);
        memcpy(to, from, done);
        for (; done + sizeof(__m128i) <= bytes; done += sizeof(__m128i))
            _mm_stream_si128((__m128i *)((char *)to + done),
                             _mm_loadu_si128((const __m128i *)((const char *)from + done)));
        _mm_sfence();
    }
#endif
    memcpy((char *)to + done, (const char *)from + done, bytes - done);
}

void rsi_watch_exit(void (*handler)(int status, void *unused))
{
#ifdef __GLIBC__
    on_exit(handler, NULL);
#endif
}

#ifdef __APPLE__

#include <libproc.h>
#include <mach-o/dyld.h>
#include <sys/sysctl.h>

void rsi_semaphore_init(rsi_semaphore *semaphore, unsigned count)
{
    pthread_mutex_init(&semaphore->lock, NULL);
    pthread_cond_init(&semaphore->posted, NULL);
    semaphore->count = count;
}

void rsi_semaphore_destroy(rsi_semaphore *semaphore)
{
    pthread_cond_destroy(&semaphore->posted);
    pthread_mutex_destroy(&semaphore->lock);
}

void rsi_semaphore_post(rsi_semaphore *semaphore)
{
    pthread_mutex_lock(&semaphore->lock);
    semaphore->count++;
    pthread_cond_signal(&semaphore->posted);
    pthread_mutex_unlock(&semaphore->lock);
}

void rsi_semaphore_wait(rsi_semaphore *semaphore)
{
    pthread_mutex_lock(&semaphore->lock);
    while (semaphore->count == 0)
        pthread_cond_wait(&semaphore->posted, &semaphore->lock);
    semaphore->count--;
    pthread_mutex_unlock(&semaphore->lock);
}

static rsi_phrase system_text(const char *name, const char *otherwise)
{
    rsi_phrase found = {""};
    size_t size = sizeof found.text - 1;
    return sysctlbyname(name, found.text, &size, NULL, 0) == 0 ? found
                                                               : rsi_format("%s", otherwise);
}

rsi_phrase rsi_boot_id(void)
{
    return system_text("kern.bootsessionuuid", "");
}

rsi_phrase rsi_cpu_name(void)
{
    return system_text("machdep.cpu.brand_string", "unknown CPU");
}

int64_t rsi_allowed_cores(void)
{
    long count = sysconf(_SC_NPROCESSORS_ONLN);
    return count > 0 ? count : 1;
}

void rsi_program_path(char path[PATH_MAX])
{
    if (_NSGetExecutablePath(path, &(uint32_t){PATH_MAX}) != 0)
        *path = '\0';
}

bool rsi_process_is_running(pid_t pid)
{
    struct proc_taskinfo task;
    return proc_pidinfo(pid, PROC_PIDTASKINFO, 0, &task, sizeof task) == (int)sizeof task &&
           task.pti_numrunning > 0;
}

bool rsi_process_clock(pid_t pid, clockid_t *clock)
{
    return false;
}

void rsi_advise_huge_pages(void *pages, size_t bytes, bool wanted)
{
}

/* Its MADV_DONTNEED keeps the contents. */
void rsi_discard_pages(void *pages, size_t bytes)
{
    (void)mmap(pages, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON | MAP_FIXED, -1, 0);
}

void rsi_limit_malloc_arenas(int count)
{
}

void rsi_expect_waiting_threads(int count)
{
}

int rsi_thread_count(void)
{
    struct proc_taskinfo task;
    bool known =
        proc_pidinfo(getpid(), PROC_PIDTASKINFO, 0, &task, sizeof task) == (int)sizeof task;
    return known ? task.pti_threadnum : 0;
}

void rsi_end_with_parent(void)
{
}

#else /* Linux */

#include <malloc.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/stat.h>

void rsi_semaphore_init(rsi_semaphore *semaphore, unsigned count)
{
    sem_init(semaphore, 0, count);
}

void rsi_semaphore_destroy(rsi_semaphore *semaphore)
{
    sem_destroy(semaphore);
}

void rsi_semaphore_post(rsi_semaphore *semaphore)
{
    sem_post(semaphore);
}

void rsi_semaphore_wait(rsi_semaphore *semaphore)
{
    while (sem_wait(semaphore) != 0 && errno == EINTR) {
    }
}

/* Newer kernels hash a process's waiters into a few lists for each core, and waking one walks its
 * list. Older ones have no such setting, and refuse. */
void rsi_expect_waiting_threads(int count)
{
    enum { FUTEX_HASH = 78, SET_SLOTS = 1, GET_SLOTS = 2, FEW = 128 };
    long slots = FEW;
    while (slots < 4L * count)
        slots *= 2;
    if (count >= FEW && prctl(FUTEX_HASH, (long)GET_SLOTS, 0L, 0L, 0L) < slots)
        prctl(FUTEX_HASH, (long)SET_SLOTS, slots, 0L, 0L);
}

/* Empty if it cannot be read. */
static rsi_phrase beginning_of(const char *path)
{
    rsi_phrase found = {""};
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file >= 0) {
        (void)!read(file, found.text, sizeof found.text - 1);
        close(file);
    }
    return found;
}

rsi_phrase rsi_boot_id(void)
{
    return beginning_of("/proc/sys/kernel/random/boot_id");
}

/* Of the first processor. Empty if it has no such field. */
static rsi_phrase cpu_field(const char *name)
{
    rsi_phrase value = {""};
    FILE *info = fopen("/proc/cpuinfo", "re");
    char line[256];
    while (info && !*value.text && fgets(line, sizeof line, info) && *line != '\n') {
        const char *colon = strstr(line, ": ");
        if (colon && strncmp(line, name, strlen(name)) == 0)
            value = rsi_format("%.*s", (int)strcspn(colon + 2, "\n"), colon + 2);
    }
    if (info)
        fclose(info);
    return value;
}

rsi_phrase rsi_cpu_name(void)
{
    rsi_phrase name = cpu_field("model name"), family = cpu_field("cpu family");
    if (*name.text)
        return *family.text ? rsi_format("%s (family %s)", name.text, family.text) : name;
    rsi_phrase part = cpu_field("CPU part");
    if (!*part.text)
        return rsi_format("unknown CPU");
    return rsi_format("Arm (implementer %s, part %s)", cpu_field("CPU implementer").text,
                      part.text);
}

int64_t rsi_allowed_cores(void)
{
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

void rsi_program_path(char path[PATH_MAX])
{
    snprintf(path, PATH_MAX, "/proc/self/exe");
}

bool rsi_process_is_running(pid_t pid)
{
    rsi_phrase status = beginning_of(rsi_format("/proc/%d/stat", (int)pid).text);
    const char *name_end = strrchr(status.text, ')');
    return name_end && strncmp(name_end, ") R", 3) == 0;
}

int rsi_thread_count(void)
{
    struct stat tasks; /* it has a link from each thread's folder, and two of its own */
    return stat("/proc/self/task", &tasks) == 0 ? (int)tasks.st_nlink - 2 : 0;
}

void rsi_end_with_parent(void)
{
    prctl(PR_SET_PDEATHSIG, (long)SIGKILL);
}

bool rsi_process_clock(pid_t pid, clockid_t *clock)
{
    return clock_getcpuclockid(pid, clock) == 0;
}

void rsi_advise_huge_pages(void *pages, size_t bytes, bool wanted)
{
    madvise(pages, bytes, wanted ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

void rsi_discard_pages(void *pages, size_t bytes)
{
    madvise(pages, bytes, MADV_DONTNEED);
}

void rsi_limit_malloc_arenas(int count)
{
#ifdef M_ARENA_MAX /* glibc's */
    mallopt(M_ARENA_MAX, count);
#endif
}

#endif
