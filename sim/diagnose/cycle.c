#include "cycle.h"

/* Floyd's tortoise and hare. */
const rs_rank *rsi_find_cycle(const rs_rank *from, rsi_blocker *blocker)
{
    const rs_rank *slow = from, *fast = from;
    do {
        fast = blocker(fast);
        fast = fast ? blocker(fast) : NULL;
        if (!fast)
            return NULL;
        slow = blocker(slow);
    } while (slow != fast);
    return slow;
}
