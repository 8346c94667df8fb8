/* What the services and the command line agree on about checkpoints. See docs/checkpoints.md. */
#pragma once

#include "protocol/message.h"

/* The message that each file of a checkpoint begins with. */
gb_msg *gb_checkpoint_head(uint64_t id);
gb_status gb_checkpoint_head_read(gb_node head, uint64_t *id, gb_error *err);

/* The name that an object has until its restore is committed. The caller frees it. */
char *gb_staged_name(uint64_t restore, size_t index);
/* With `restore` 0, by any restore. */
bool gb_name_is_staged(const char *name, uint64_t restore);
