/* Whether the calls of one match are the same call. */
#ifndef RSI_AGREEMENT_H
#define RSI_AGREEMENT_H

#include "match.h"

/* Of the calls that have arrived. If they disagree, `difference` says how. */
bool rsi_calls_agree(const rsi_match *match, rsi_phrase *difference);

#endif
