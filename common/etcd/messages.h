/* What is said to etcd's JSON gateway, and what its replies mean. In them, bytes are base64, and a
 * field that is false, zero or empty is left out. */
#pragma once

#include "protocol/message.h"

/* Each returns a request's body, for the caller to free. */
char *gb_etcd_login_request(const char *user, const char *password);
char *gb_etcd_read_request(const char *key);
/* Stores `value` if the key still has `before`, or is still absent if that is NULL. Either way it
 * then reads the key. */
char *gb_etcd_swap_request(const char *key, const char *before, const char *value);
/* Changes nothing, but is refused unless the user may write the key. */
char *gb_etcd_permission_request(const char *key);

/* GB_SESSION_EXPIRED means that a new token is needed, GB_UNAVAILABLE that it may pass, and any
 * other failure that someone has to put something right. */
gb_status gb_etcd_parse_reply(long http_status, const char *body, gb_msg **reply, gb_error *err);

gb_status gb_etcd_token_of(gb_node reply, char **token, gb_error *err);

/* The value that a read or a swap found, for the caller to free; NULL if the key is absent. */
gb_status gb_etcd_value_of(gb_node reply, char **value, gb_error *err);

/* The value that stands for a record, for the caller to free. */
char *gb_etcd_record_text(gb_node record);
/* A value as a record that gb_group_read accepts. */
gb_status gb_etcd_parse_record(const char *value, gb_msg **record, uint64_t *version,
                               gb_error *err);
