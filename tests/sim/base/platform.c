#include "platform.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support.h"

SUITE(platform);

Test(platform, discarded_pages_read_as_zeros_and_their_neighbours_stay)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    cr_assert_neq(pages, MAP_FAILED);
    memset(pages, 7, 2 * page);
    rsi_discard_pages(pages, page);
    cr_assert(pages[0] == 0 && pages[page - 1] == 0 && pages[page] == 7);
    munmap(pages, 2 * page);
}

Test(platform, a_copy_past_the_cache_is_exact_at_any_alignment_and_length)
{
    enum { MOST = 40000 };
    static unsigned char from[MOST], to[MOST + 1];
    dice d = {1};
    for (int i = 0; i < MOST; i++)
        from[i] = (unsigned char)roll(&d, 1, 255);
    for (int i = 0; i < 100; i++) {
        size_t source = (size_t)roll(&d, 0, 33), target = (size_t)roll(&d, 1, 33);
        size_t bytes = (size_t)roll(&d, 0, MOST - 33);
        memset(to, 0, sizeof to);
        rsi_copy_past_cache(to + target, from + source, bytes);
        cr_assert_arr_eq(to + target, from + source, bytes);
        cr_assert(to[target - 1] == 0 && to[target + bytes] == 0);
    }
}

Test(platform, a_process_that_has_ended_is_not_running)
{
    pid_t child = fork();
    if (child == 0)
        _exit(0);
    cr_assert_eq(waitpid(child, NULL, 0), child);
    cr_assert_not(rsi_process_is_running(child));
}

Test(platform, finds_the_program)
{
    char link[PATH_MAX], path[PATH_MAX];
    rsi_program_path(link);
    cr_assert_not_null(realpath(link, path));
    assert_contains(path, "/test-sim");
}
