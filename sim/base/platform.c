#include "platform.h"

#include <fcntl.h>
#include <unistd.h>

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
