/* What a call is, apart from its buffers: what members must agree on and diagnoses print. */
#ifndef RSI_SIGNATURE_H
#define RSI_SIGNATURE_H

#include <ranksim/bus.h>

#include "remote.h"
#include "text.h"

typedef enum {
    RSI_BARRIER,
    RSI_BROADCAST,
    RSI_REDUCE,
    RSI_ALL_REDUCE,
    RSI_ALL_GATHER,
    RSI_GATHER,
    RSI_SCATTER,
    RSI_REDUCE_SCATTER,
    RSI_ALL_TO_ALL,
    RSI_SPLIT,
    RSI_SEND,
    RSI_RECV,
    RSI_KINDS
} rsi_kind;

typedef struct {
    const char *name;
    bool moves_data, reduces, rooted, message;
} rsi_kind_traits;

extern const rsi_kind_traits rsi_kinds[RSI_KINDS];

enum { RSI_LABEL_SIZE = 64 };

/* What the caller has said about its next call. */
typedef struct {
    uint64_t label_hash; /* of the whole label; 0 without one */
    char label[RSI_LABEL_SIZE], site[96];
    bool is_remote;
    rsi_manner manner;
} rsi_notes;

/* All that a diagnosis may say about a call. It outlives the call, in the rank's history. */
typedef struct {
    rs_group *group;
    rsi_kind kind;
    rs_dtype dtype;
    rs_op op;
    int root, tag;  /* a message's peer is its root */
    int64_t count;  /* of one block; of all blocks if uneven */
    int64_t number; /* among the group's collectives, from 1 */
    int64_t step;
    bool uneven;
    rsi_notes notes;
} rsi_signature;

/* Such as: all_reduce #3 "fc.bias" (16 f32, sum) */
rsi_phrase rsi_call_text(const rsi_signature *call, bool with_peer);

/* The same, with the group and the call site. */
rsi_phrase rsi_placed_call_text(const rsi_signature *call, bool with_peer);

#endif
