/* etcd as the authority of a merger's copies. Their record is JSON, at /gradbus/NAME/merger.
 *
 * A question goes to the member that answered last, and also to the next whenever one fails or is
 * slow; asking twice is harmless. Until etcd has answered once, a fault that won't pass by itself,
 * such as a wrong password, is a refusal. After that it is only an obstacle, so that nothing which
 * happens to etcd ends a running cluster. */
#pragma once

#include "common/etcd/options.h"
#include "common/replication/authority.h"

/* Fails only for bad flags or files, and contacts nobody yet. `options` outlives it. */
gb_status gb_etcd_open(const gb_etcd_options *options, gb_authority **authority, gb_error *err);
