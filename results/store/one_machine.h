/* Keeping a database that is being written to one machine. */
#ifndef RSI_ONE_MACHINE_H
#define RSI_ONE_MACHINE_H

#include "database.h"

/* Refuses a connected database that another machine has marked. With `marks`, it also leaves this
 * machine's mark, once the database has a log. */
bool rsi_require_one_machine(rsi_db *db, bool marks);

void rsi_remove_machine_mark(rsi_db *db);

#endif
