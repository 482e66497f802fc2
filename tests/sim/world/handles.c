/* Handles: no address comes twice, and memory stays flat. */
#include <sys/resource.h>

#include "bus_support.h"
#include "handle.h"

SUITE(handles);

static void churn(rs_rank *r, void *arg)
{
    enum { MADE = 4000, LIVE = 20 };
    static const size_t sizes[] = {sizeof(rsi_handle), 100, RSI_MOST_HANDLE_BYTES};
    struct {
        unsigned char *handle;
        size_t bytes;
    } live[LIVE] = {0};
    void *freed[MADE];
    int freed_count = 0;
    dice d = {(uint64_t)rs_rank_index(r)};
    for (int i = 0; i < MADE; i++) {
        int64_t at = roll(&d, 0, LIVE - 1);
        if (live[at].handle) {
            REQUIRE(r, rsi_is_live(live[at].handle));
            for (size_t j = sizeof(rsi_handle); j < live[at].bytes; j++)
                REQUIRE(r, live[at].handle[j] == at + 1);
            rsi_handle_free(freed[freed_count++] = live[at].handle);
        }
        live[at].bytes = sizes[roll(&d, 0, 2)];
        live[at].handle = rsi_handle_new(r, live[at].bytes);
        memset(live[at].handle + sizeof(rsi_handle), (int)at + 1,
               live[at].bytes - sizeof(rsi_handle));
        for (int j = 0; j < freed_count; j++)
            REQUIRE(r, !rsi_is_live(freed[j]));
    }
    for (int j = 0; j < freed_count; j++)
        REQUIRE(r, rsi_handle_rank(freed[j]) == r);
}

Test(handles, a_freed_one_stays_freed_and_knows_its_rank)
{
    run_ranks(2, churn, NULL);
}

static long peak_kib(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

/* These use up 23 MiB of addresses, in a dozen arenas. */
static void make_a_million(rs_rank *r, void *arg)
{
    void *first = rsi_handle_new(r, sizeof(rsi_handle));
    rsi_handle_free(first);
    long before = peak_kib();
    for (int i = 0; i < 1000000; i++)
        rsi_handle_free(rsi_handle_new(r, RSI_MOST_HANDLE_BYTES));
    REQUIRE(r, peak_kib() - before < 4096);
    REQUIRE(r, !rsi_is_live(first) && rsi_handle_rank(first) == r);
}

Test(handles, used_pages_go_back_to_the_system)
{
    run_ranks(1, make_a_million, NULL);
}

static void wait_again_and_again(rs_rank *r, void *arg)
{
    rs_work *spent, *open;
    rs_bus_barrier(rs_world_group(r), &spent);
    rs_wait(spent);
    for (int i = 0; i < 1000; i++) {
        rs_bus_barrier(rs_world_group(r), &open);
        rs_wait(spent);
        rs_expect_error(r, "waited for already");
        rs_wait(open);
    }
}

Test(handles, a_spent_work_is_never_another_calls)
{
    run_ranks(2, wait_again_and_again, NULL);
}
