/* --shard: this process's part of a batch, which is every Nth case. */
#ifndef RSI_SHARD_H
#define RSI_SHARD_H

#include "cli.h"

typedef struct {
    int64_t index, count;
} rsi_shard;

void rsi_add_shard_option(rsi_cli *cli);

/* It also puts the index for {shard} in --db and --junit. The whole batch after a problem. */
rsi_shard rsi_read_shard(rsi_cli *cli);

/* How many of the batch's `cases` are the shard's. */
int64_t rsi_shard_size(rsi_shard shard, int64_t cases);

/* The number in the whole batch of the shard's case at `position`. Both count from 0. */
int64_t rsi_shard_case(rsi_shard shard, int64_t position);

#endif
