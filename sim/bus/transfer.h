/* Moving the data of a match whose calls have all arrived and agree. */
#ifndef RSI_TRANSFER_H
#define RSI_TRANSFER_H

#include "match.h"

/* Unlocked, by the last member to arrive. */
void rsi_transfer(rs_rank *rank, rsi_match *match);

#endif
