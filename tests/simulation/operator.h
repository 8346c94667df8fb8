/* What an operator asks of a cluster, through the real client. */
#pragma once

/* Waits until `status` shows every shard up, every copy in sync and nothing pending. */
void operator_await_health(void);

/* Starts the new shards, moves the data as `gradbus reshard` does, and may stop the old ones. */
void operator_reshard(int shards);
int operator_shards(void);
