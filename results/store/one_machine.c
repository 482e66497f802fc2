/* The index of SQLite's log is shared memory, which a network file system does not share, so two
 * machines would damage one database. Locks do cross machines, end with their process, and SQLite
 * takes none on the log itself. So a writer locks one byte of the log, chosen by its machine, and a
 * lock on any other byte is another machine's. */
#include "one_machine.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "platform.h"

enum { PLACES = 1 << 30 }; /* old versions of NFS lock no further than 2 GiB */

/* A length of 0 reaches to the end. */
static bool is_locked(int file, off_t start, off_t length)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = start, .l_len = length};
    return fcntl(file, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

bool rsi_require_one_machine(rsi_db *db, bool marks)
{
    const char *path = db->handle ? sqlite3_db_filename(db->handle, "main") : NULL;
    if (db->problem->status || db->is_marked || !path || !*path)
        return !db->problem->status;
    rsi_phrase machine = rsi_boot_id();
    int log = *machine.text ? open(sqlite3_filename_wal(path), O_RDONLY | O_CLOEXEC) : -1;
    if (log < 0)
        return true;

    /* Marking comes first, so that of two machines which start together one at least sees it. */
    off_t own = 1 + (off_t)(XXH3_64bits(machine.text, strlen(machine.text)) % PLACES);
    if (marks)
        fcntl(log, F_SETLK, &(struct flock){.l_type = F_RDLCK, .l_start = own, .l_len = 1});
    bool is_shared = is_locked(log, 0, own) || is_locked(log, own + 1, 0);
    db->is_marked = marks && !is_shared;
    if (db->is_marked)
        db->marked_log = log;
    else
        close(log);
    db->problem->lasting |= is_shared;
    return !is_shared ||
           rsi_reject(db->problem,
                      "another machine is writing %s, and sharing it would damage it; give each "
                      "machine a --db of its own, and merge them when they have ended",
                      db->path);
}

void rsi_remove_machine_mark(rsi_db *db)
{
    if (db->is_marked)
        close(db->marked_log);
    db->is_marked = false;
}
