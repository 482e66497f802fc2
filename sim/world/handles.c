/* Handles whose addresses never repeat, in memory that does not grow.
 *
 * A slot is larger than its object. When the object is freed its stamp stays behind, and the slot's
 * next object begins one word further on:
 *
 *     | freed | freed | live stamp, and the rest of the object ...      | room |
 *
 * So the address is the generation. A page whose slots have all run out of room goes back to the
 * system and reads as zeros, which also means "freed". What is used up is address space, at about
 * 25 bytes a handle. Pages come from aligned arenas, whose first page says which rank has each. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "handle.h"
#include "handles.h"
#include "platform.h"
#include "scheduler.h"
#include "world_state.h"

enum { ARENA_BYTES = 2 << 20, LEAST_PAGE_BYTES = 4096, SLOT_BYTES = 680 };

typedef struct rsi_arena {
    struct rsi_arena *older;
    rs_rank *ranks;
    size_t page_bytes, pages_taken;
    int owners[ARENA_BYTES / LEAST_PAGE_BYTES];
} arena;

typedef struct {
    int64_t usable_slots;
    char slots[];
} page;

/* Lies where the slot's next object will. */
typedef struct rsi_free_slot {
    struct rsi_free_slot *next;
} free_slot;

_Static_assert(sizeof(arena) <= LEAST_PAGE_BYTES, "an arena's head is its first page");

static void *round_down(const void *address, size_t alignment)
{
    return (char *)address - ((uintptr_t)address & (alignment - 1));
}

static arena *new_arena(rs_world *world)
{
    size_t mapped = 2 * (size_t)ARENA_BYTES;
    char *memory = mmap(NULL, mapped, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        return NULL;
    /* The upper part, which tends to adjoin the previous arena and so shares its mapping. */
    char *start = round_down(memory + ARENA_BYTES, ARENA_BYTES), *end = start + ARENA_BYTES;
    munmap(memory, (size_t)(start - memory));
    if (end < memory + mapped)
        munmap(end, (size_t)(memory + mapped - end));
    rsi_advise_huge_pages(start, ARENA_BYTES, false);

    arena *made = (arena *)start;
    made->older = world->arenas;
    made->ranks = world->ranks;
    made->page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    made->pages_taken = 1;
    world->arenas = made;
    return made;
}

static page *take_page(rs_rank *rank)
{
    rsi_lock(rank->world);
    arena *from = rank->world->arenas;
    if (!from || from->pages_taken * from->page_bytes == ARENA_BYTES)
        from = new_arena(rank->world);
    page *taken = NULL;
    if (from) {
        taken = (page *)((char *)from + from->pages_taken * from->page_bytes);
        from->owners[from->pages_taken++] = rank->index;
    }
    rsi_unlock(rank->world);
    return taken;
}

static void add_free_slot(rs_rank *rank, void *place)
{
    free_slot *slot = place;
    slot->next = rank->free_slots;
    rank->free_slots = slot;
}

/* It adds nothing if memory has run out. */
static void add_page(rs_rank *rank)
{
    page *added = take_page(rank);
    if (!added)
        return;
    const arena *home = round_down(added, ARENA_BYTES);
    added->usable_slots = (int64_t)((home->page_bytes - sizeof *added) / SLOT_BYTES);
    for (int64_t i = 0; i < added->usable_slots; i++)
        add_free_slot(rank, added->slots + i * SLOT_BYTES);
}

void *rsi_handle_new(rs_rank *rank, size_t bytes)
{
    if (rs_rank_status(rank))
        return NULL;
    if (!rank->free_slots)
        add_page(rank);
    if (!rank->free_slots) {
        rs_rank_fail(rank, RS_ERR_SYSTEM, "out of memory");
        return NULL;
    }
    void *handle = rank->free_slots;
    rank->free_slots = rank->free_slots->next;
    memset(handle, 0, bytes);
    ((rsi_handle *)handle)->stamp = 1 + rsi_rank_step(rank);
    return handle;
}

void rsi_handle_free(void *handle)
{
    rsi_handle *head = handle;
    head->stamp = -head->stamp;
    const arena *home = round_down(handle, ARENA_BYTES);
    page *own = round_down(handle, home->page_bytes);
    int64_t room = SLOT_BYTES - ((char *)(head + 1) - own->slots) % SLOT_BYTES;
    if (room >= RSI_MOST_HANDLE_BYTES)
        add_free_slot(rsi_handle_rank(handle), head + 1);
    else if (--own->usable_slots == 0)
        rsi_discard_pages(own, home->page_bytes);
}

rs_rank *rsi_handle_rank(const void *handle)
{
    const arena *home = round_down(handle, ARENA_BYTES);
    return &home->ranks[home->owners[((uintptr_t)handle % ARENA_BYTES) / home->page_bytes]];
}

void rsi_free_handles(rs_world *world)
{
    for (arena *next = world->arenas, *gone; (gone = next);) {
        next = gone->older;
        munmap(gone, ARENA_BYTES);
    }
}
