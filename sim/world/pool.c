/* Memory for buffers and tensors. Fresh pages cost many times what reused ones do, so large blocks
 * are kept when freed. A limit turns "too large" into an error before the kernel kills us. */
#include "pool.h"

#include <stdlib.h>
#include <sys/queue.h>

#include "allowance.h"
#include "arithmetic.h"
#include "layer.h"
#include "platform.h"
#include "world_state.h"

enum { ALIGNMENT = 64, KEPT_FROM = 64 << 10, HUGE_PAGE = 2 << 20, MOST_KEPT = 4096 };

typedef struct header {
    _Alignas(ALIGNMENT) rsi_pool *pool;
    void *allocation;
    int64_t bytes;
    TAILQ_ENTRY(header) link;
} header;

struct rsi_pool {
    pthread_mutex_t lock;
    _Atomic int64_t live; /* small blocks change it without the lock */
    int64_t limit, peak, kept_bytes, kept_count;
    TAILQ_HEAD(header_list, header) kept; /* the latest first, since it may still be in cache */
};

int64_t rsi_default_memory_limit(void)
{
    return rsi_usable_memory() / 10 * 9;
}

rsi_pool *rsi_pool_new(int64_t limit)
{
    rsi_pool *pool = calloc(1, sizeof *pool);
    if (!pool)
        return NULL;
    pthread_mutex_init(&pool->lock, NULL);
    TAILQ_INIT(&pool->kept);
    pool->limit = limit > 0 ? limit : rsi_default_memory_limit();
    return pool;
}

static void unkeep(rsi_pool *pool, header *block)
{
    TAILQ_REMOVE(&pool->kept, block, link);
    pool->kept_bytes -= block->bytes;
    pool->kept_count--;
}

static void keep_at_most(rsi_pool *pool, int64_t bytes)
{
    while (pool->kept_bytes > bytes || pool->kept_count > MOST_KEPT) {
        header *oldest = TAILQ_LAST(&pool->kept, header_list);
        unkeep(pool, oldest);
        // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot follow TAILQ_LAST past a removal
        free(oldest->allocation);
    }
}

void rsi_pool_free(rsi_pool *pool)
{
    if (!pool)
        return;
    keep_at_most(pool, 0);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

static header *reuse(rsi_pool *pool, int64_t bytes)
{
    header *block;
    TAILQ_FOREACH (block, &pool->kept, link) {
        if (block->bytes >= bytes && block->bytes <= bytes + bytes / 8) {
            unkeep(pool, block);
            return block;
        }
    }
    return NULL;
}

static header *allocate(rsi_pool *pool, int64_t bytes)
{
    size_t size = sizeof(header) + (size_t)bytes;
    size_t alignment = bytes >= HUGE_PAGE ? HUGE_PAGE : ALIGNMENT;
    char *allocation = malloc(size + alignment);
    if (!allocation)
        return NULL;
    header *block = (header *)(allocation + (-(uintptr_t)allocation & (alignment - 1)));
    if (alignment == HUGE_PAGE)
        rsi_advise_huge_pages(block, size, true);
    *block = (header){.pool = pool, .allocation = allocation, .bytes = bytes};
    return block;
}

/* For `bytes` that are counted as live already. NULL if none fits, and then it makes room. */
static header *take_kept(rsi_pool *pool, int64_t bytes)
{
    pthread_mutex_lock(&pool->lock);
    header *block = reuse(pool, bytes);
    if (block)
        pool->live += block->bytes - bytes;
    int64_t live = pool->live;
    pool->peak = rsi_max(pool->peak, live);
    /* Kept blocks may add a quarter to the peak, and a little, so that small runs keep all. */
    int64_t allowed = rsi_min(pool->limit, pool->peak + pool->peak / 4 + (128 << 20));
    if (!block)
        keep_at_most(pool, rsi_max(allowed - live, 0));
    pthread_mutex_unlock(&pool->lock);
    return block;
}

void *rsi_pool_take(rsi_pool *pool, int64_t bytes, rsi_phrase *why)
{
    int64_t live = pool->live;
    while (bytes <= pool->limit - live &&
           !atomic_compare_exchange_weak(&pool->live, &live, live + bytes)) {
    }
    if (bytes > pool->limit - live) {
        *why =
            rsi_format("out of memory: %s more would pass the limit of %s, with %s in use",
                       rsi_bytes_text((double)bytes).text, rsi_bytes_text((double)pool->limit).text,
                       rsi_bytes_text((double)live).text);
        return NULL;
    }
    header *block = bytes >= KEPT_FROM ? take_kept(pool, bytes) : NULL;
    block = block ? block : allocate(pool, bytes);
    if (block)
        return block + 1;
    pool->live -= bytes;
    *why = rsi_format("out of memory: the system refused %s", rsi_bytes_text((double)bytes).text);
    return NULL;
}

void *rs_alloc(rs_rank *rank, int64_t bytes)
{
    if (rs_rank_status(rank))
        return NULL;
    if (bytes < 0) {
        rsi_fail(rank, RS_ERR_INVALID, "alloc: the size is negative");
        return NULL;
    }
    rsi_phrase why;
    void *data = rsi_pool_take(rank->world->pool, bytes, &why);
    if (!data)
        rs_rank_fail(rank, RS_ERR_SYSTEM, why.text);
    return data;
}

void rs_free(void *block)
{
    if (!block)
        return;
    header *freed = (header *)block - 1;
    rsi_pool *pool = freed->pool;
    pool->live -= freed->bytes;
    if (freed->bytes < KEPT_FROM) {
        free(freed->allocation);
        return;
    }
    pthread_mutex_lock(&pool->lock);
    TAILQ_INSERT_HEAD(&pool->kept, freed, link);
    pool->kept_bytes += freed->bytes;
    pool->kept_count++;
    pthread_mutex_unlock(&pool->lock);
}
