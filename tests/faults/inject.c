#include "inject.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <pthread.h>
#include <search.h>
#include <sqlite3.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "call.h"
#include "layer.h"

static fault plan = {FAULT_KINDS};
static atomic_int_fast64_t calls;
static atomic_int threads;
static atomic_long mapped_bytes;
static int descriptors_before;
static _Thread_local bool parsing;

static bool fails(fault_kind kind)
{
    if (parsing)
        return false;
    bool lasting = plan.kind == EXHAUSTION && (kind == ALLOCATION || kind == SQLITE_ALLOCATION);
    bool counted = kind == (plan.kind == EXHAUSTION ? ALLOCATION : plan.kind);
    int64_t call = counted ? ++calls : calls;
    bool failing = lasting ? plan.call > 0 && call >= plan.call : counted && call == plan.call;
    if (failing)
        errno = ENOMEM;
    return failing;
}

// NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses): the linker's names

/* Declares both ends of a wrapped function, and begins the wrapper. */
#define WRAP(type, name, ...)                                                                      \
    type __real_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__)

#define WRAP_ALLOCATOR(type, name, arguments, ...)                                                 \
    WRAP(type, name, __VA_ARGS__)                                                                  \
    {                                                                                              \
        return fails(ALLOCATION) ? NULL : __real_##name arguments;                                 \
    }

WRAP_ALLOCATOR(void *, malloc, (size), size_t size)
WRAP_ALLOCATOR(void *, calloc, (count, size), size_t count, size_t size)
WRAP_ALLOCATOR(void *, realloc, (block, size), void *block, size_t size)
WRAP_ALLOCATOR(char *, strdup, (text), const char *text)
WRAP_ALLOCATOR(FILE *, open_memstream, (text, size), char **text, size_t *size)
WRAP_ALLOCATOR(void *, tsearch, (key, root, compare), const void *key, void **root,
               comparison_fn_t compare)

/* Streams are read only from /proc and /sys, which a machine may lack. */
WRAP(FILE *, fopen64, const char *path, const char *mode)
{
    return *mode != 'r' && fails(ALLOCATION) ? NULL : __real_fopen64(path, mode);
}

WRAP(void *, mmap64, void *at, size_t size, int protection, int flags, int file, off_t offset)
{
    void *mapped =
        fails(ALLOCATION) ? MAP_FAILED : __real_mmap64(at, size, protection, flags, file, offset);
    mapped_bytes += mapped == MAP_FAILED ? 0 : (long)size;
    return mapped;
}

WRAP(int, munmap, void *at, size_t size)
{
    mapped_bytes -= (long)size;
    return __real_munmap(at, size);
}

WRAP(int, pthread_create, pthread_t *thread, const pthread_attr_t *attributes,
     void *(*body)(void *), void *arg)
{
    int error = fails(THREAD) ? EAGAIN : __real_pthread_create(thread, attributes, body, arg);
    threads += !error;
    return error;
}

WRAP(int, pthread_join, pthread_t thread, void **result)
{
    threads--;
    return __real_pthread_join(thread, result);
}

/* When Jansson 2.14's parser cannot grow its buffer, it loses a character or aborts, and no caller
 * can prevent that. So a parse counts as one allocation, and fails as a whole. */
static bool may_parse(void)
{
    parsing = !fails(ALLOCATION);
    return parsing;
}

static json_t *parsed(json_t *value)
{
    parsing = false;
    return value;
}

WRAP(json_t *, json_loads, const char *text, size_t flags, json_error_t *error)
{
    return may_parse() ? parsed(__real_json_loads(text, flags, error)) : NULL;
}

WRAP(json_t *, json_loadb, const char *text, size_t size, size_t flags, json_error_t *error)
{
    return may_parse() ? parsed(__real_json_loadb(text, size, flags, error)) : NULL;
}

/* Every collective and message passes through here, once its arguments are checked. */
WRAP(rs_status, rsi_issue, rsi_call *call, rs_work **work)
{
    if (!fails(COLLECTIVE))
        return __real_rsi_issue(call, work);
    rsi_free_call_buffers(call);
    return rsi_fail(rs_group_owner(call->is.group), RS_ERR_SYSTEM, "the collective failed");
}

// NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses)

/* --wrap does not reach into shared libraries, but these two take an allocator. */
static sqlite3_mem_methods sqlite_own;

static void *allocate_for_sqlite(int size)
{
    return fails(SQLITE_ALLOCATION) ? NULL : sqlite_own.xMalloc(size);
}

static void *reallocate_for_sqlite(void *block, int size)
{
    return fails(SQLITE_ALLOCATION) ? NULL : sqlite_own.xRealloc(block, size);
}

void inject_into_libraries(void)
{
    json_set_alloc_funcs(malloc, free);
    sqlite3_config(SQLITE_CONFIG_GETMALLOC, &sqlite_own);
    sqlite3_mem_methods methods = sqlite_own;
    methods.xMalloc = allocate_for_sqlite;
    methods.xRealloc = reallocate_for_sqlite;
    sqlite3_config(SQLITE_CONFIG_MALLOC, &methods);
}

static int open_descriptors(void)
{
    enum { LOOKED_AT = 64 };
    int count = 0;
    for (int i = 0; i < LOOKED_AT; i++)
        count += fcntl(i, F_GETFD) >= 0;
    return count;
}

void inject_begin(fault planned)
{
    calls = 0;
    threads = 0;
    mapped_bytes = 0;
    descriptors_before = open_descriptors();
    plan = planned;
}

int64_t inject_end(void)
{
    plan = (fault){FAULT_KINDS};
    return calls;
}

const char *leaked_resource(void)
{
    return threads                                    ? "a thread"
           : mapped_bytes                             ? "a mapping"
           : open_descriptors() != descriptors_before ? "a file descriptor"
           : sqlite3_memory_used()                    ? "memory of SQLite's"
                                                      : NULL;
}
