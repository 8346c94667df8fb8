/* What an operator asks of a cluster, through the real client. */
#pragma once

/* Waits until `status` shows every shard up, every copy in sync and nothing pending. */
void operator_await_health(void);

/* Starts the new shards, moves the data as `gradbus reshard` does, and may stop the old ones.
 * `meanwhile`, unless NULL, is called once the move has begun. */
void operator_reshard(int shards, void (*meanwhile)(void));
int operator_shards(void);

/* Gives a cluster that began as `single` its other copies, as the manual says. */
void operator_add_copies(void);
