/* The warnings that members reach one collective from different places in their code, and that NCCL
 * pairs messages of different tags. */
#ifndef RSI_CALL_SITES_H
#define RSI_CALL_SITES_H

#include "match.h"

/* Locked, for a complete match. */
void rsi_check_sites(rs_world *world, const rsi_match *match);

#endif
