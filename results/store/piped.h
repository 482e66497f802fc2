/* Input from a pipe. It can be read only once, so it is kept for all the runs of a command. */
#ifndef RSI_PIPED_H
#define RSI_PIPED_H

#include "files.h"

typedef struct rsi_pipes rsi_pipes; /* those read so far; NULL at first */

/* All that the pipe at `path` gave, up to 1 GiB, valid until rsi_free_pipes. NULL if the path is
 * not a pipe, or after a problem. */
const rsi_input *rsi_read_pipe(rsi_pipes **pipes, const char *path, rsi_problem *problem);

void rsi_free_pipes(rsi_pipes *pipes);

#endif
