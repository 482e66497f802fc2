/* Each call to OpenBLAS that is under way needs one of its buffers. It maps another when all are
 * taken, keeps it for good, and if the system refuses tries again for ever. So under a limit on
 * memory we have it map some at the start, and never let more calls in than it has buffers. */
#include "blas.h"

#include <cblas.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "allowance.h"
#include "arithmetic.h"
#include "gemm.h"
#include "platform.h"

/* OpenBLAS's BUFFER_SIZE, and a little for whatever is allocated on the way there. */
#ifdef __powerpc64__
enum { BUFFER_BYTES = 258 << 20 };
#else
enum { BUFFER_BYTES = 130 << 20 };
#endif

/* Exported, but in no header. */
void *blas_memory_alloc(int position);
void blas_memory_free(void *buffer);

/* One for the process, as OpenBLAS's own state is. */
static struct {
    pthread_once_t once;
    const char *obstacle;
    rsi_semaphore buffers;
    void (*set_openmp_threads)(int count); /* in the OpenMP build */
} blas = {.once = PTHREAD_ONCE_INIT};

static bool has_room_for_a_buffer(void)
{
    void *room =
        mmap(NULL, BUFFER_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return room != MAP_FAILED && munmap(room, BUFFER_BYTES) == 0;
}

bool rsi_restrain_blas(void)
{
    /* OPENBLAS_NUM_THREADS would do this, but the environment cannot be changed so early. */
    int *started = dlsym(RTLD_DEFAULT, "blas_num_threads"),
        *used = dlsym(RTLD_DEFAULT, "blas_cpu_number");
    if (started && used && *started == 0)
        *started = *used = 1;
    return has_room_for_a_buffer();
}

/* Its table has max(50, 2 * MAX_THREADS) places, and its own threads may hold MAX_THREADS. */
static int64_t places_for_buffers(void)
{
    const char *setting = strstr(openblas_get_config(), "MAX_THREADS=");
    int64_t threads = setting ? strtoll(strchr(setting, '=') + 1, NULL, 10) : 1;
    return rsi_min(rsi_max(50 - threads, threads), RS_MAX_JOBS);
}

/* Returns how many there was room for. */
static int64_t map_buffers(int64_t wanted)
{
    void *held[RS_MAX_JOBS];
    int64_t count = 0;
    while (count < wanted && has_room_for_a_buffer())
        held[count++] = blas_memory_alloc(0);
    for (int64_t i = 0; i < count; i++)
        blas_memory_free(held[i]);
    return count;
}

static int64_t count_buffers(void)
{
    int64_t limit = rsi_address_space_limit();
    if (limit == INT64_MAX)
        return places_for_buffers();
    int64_t in_a_quarter = rsi_max(limit / 4 / BUFFER_BYTES, 1);
    return map_buffers(rsi_min(rsi_min(in_a_quarter, rsi_usable_cores()), places_for_buffers()));
}

static const char *hold_to_one_thread(void)
{
    if (openblas_get_parallel() == OPENBLAS_SEQUENTIAL)
        return "this OpenBLAS is the serial build, which gives wrong products when threads share "
               "it; install the pthread build";
    if (openblas_get_parallel() == OPENBLAS_OPENMP) {
        blas.set_openmp_threads = (void (*)(int))dlsym(RTLD_DEFAULT, "omp_set_num_threads");
        if (!blas.set_openmp_threads)
            return "this OpenBLAS is an OpenMP build that cannot be held to one thread, and so "
                   "would give wrong products; install the pthread build";
    }
    openblas_set_num_threads(1);
    return NULL;
}

static void set_up(void)
{
    blas.obstacle = hold_to_one_thread();
    if (blas.obstacle)
        return;
    int64_t buffers = count_buffers();
    if (buffers == 0)
        blas.obstacle = "out of memory: the limit of ulimit -v or -d leaves no room for "
                        "OpenBLAS's buffer";
    rsi_semaphore_init(&blas.buffers, (unsigned)buffers);
}

void rsi_stop_blas_threads(void)
{
    if (rsi_thread_count() == 1)
        return;
    pthread_once(&blas.once, set_up); /* first, since it would start them again */
    int (*stop)(void) = (int (*)(void))dlsym(RTLD_DEFAULT, "blas_thread_shutdown_");
    if (stop)
        stop();
}

bool rsi_prepare_blas(rs_rank *rank)
{
    pthread_once(&blas.once, set_up);
    if (blas.obstacle)
        rs_rank_fail(rank, RS_ERR_SYSTEM, blas.obstacle);
    return !blas.obstacle;
}

void rsi_enter_blas(void)
{
    rsi_semaphore_wait(&blas.buffers);
    /* OpenMP's count is each thread's own, and OpenBLAS takes it over at every call. */
    if (blas.set_openmp_threads)
        blas.set_openmp_threads(1);
    else if (openblas_get_num_threads() != 1)
        openblas_set_num_threads(1);
}

void rsi_leave_blas(void)
{
    rsi_semaphore_post(&blas.buffers);
}

rsi_phrase rsi_blas_text(void)
{
    const char *config = openblas_get_config(), *version = strchr(config, ' ');
    int length = version ? (int)(version + 1 - config + (long)strcspn(version + 1, " ")) : 0;
    const char *bf16 = rsi_bf16_instructions_name();
    return rsi_format("%.*s %s%s%s", length, config, openblas_get_corename(), bf16 ? " + " : "",
                      bf16 ? bf16 : "");
}
