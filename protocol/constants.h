/* The protocol's version and limits. `hello` reports them, and docs/reference/protocol.md lists
 * them. */
#pragma once

#include <stdint.h>

#define GB_PROTOCOL_VERSION 1

#define GB_MAX_MESSAGE_BYTES (UINT64_C(256) << 20)
/* The values of one read or write. Half a message, which leaves room for their indices. */
#define GB_MAX_VALUE_BYTES (GB_MAX_MESSAGE_BYTES / 2)
/* Past this libzmq drops the connection unexplained. Up to it, we can name the real limit. */
#define GB_MAX_FRAME_BYTES (4 * GB_MAX_MESSAGE_BYTES)
#define GB_MAX_FRAMES 4096
/* Values in one msgpack header. Each costs 24 bytes once decoded. */
#define GB_MAX_HEADER_VALUES (UINT64_C(1) << 22)
/* Fields in one map, which is searched from its start. */
#define GB_MAX_FIELDS 1024
#define GB_MAX_NESTING 16
#define GB_MAX_NAME_BYTES 200
#define GB_MAX_SHARDS 256
#define GB_MAX_OBJECTS 10000
/* A job's files travel, and are stored, in blocks. */
#define GB_FILE_BLOCK_BYTES (1 << 20)
#define GB_MAX_FILE_NAME_BYTES 63
#define GB_MAX_FILE_SETS 2000
#define GB_MAX_SESSIONS 100000
/* Changing requests that one session may have sent and not yet acknowledged. */
#define GB_MAX_UNACKNOWLEDGED 1024

/* The session under which the merger numbers its commands. Every shard has it from the start. */
#define GB_MERGER_SESSION 1

/* The places in a direct change's `mark`: its writer, that one's call, whether more pieces follow,
 * and from there on the call's messages so far, by shard. */
enum { GB_MARK_WRITER, GB_MARK_CALL, GB_MARK_MORE, GB_MARK_COUNTS };

#define GB_DEFAULT_MERGER "tcp://127.0.0.1:7700"
