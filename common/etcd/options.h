/* The flags that say where etcd is, and how to be let in. */
#pragma once

#include "common/base/list.h"
#include "common/system/options.h"

/* Not a flag, since anyone can read those with `ps`. */
#define GB_ETCD_PASSWORD_VARIABLE "GRADBUS_ETCD_PASSWORD"

typedef struct {
    const char *urls; /* NULL without etcd */
    const char *cluster_name;
    const char *ca, *certificate, *key; /* files, or NULL */
    const char *user, *password_file;
    bool insecure; /* a password may cross the network unencrypted */
    gb_option table[8];
} gb_etcd_options;

/* Sets the defaults, and returns the flags. */
gb_option *gb_etcd_flags(gb_etcd_options *options);

/* Checks the flags and their files. `urls` gets each member's, for the caller to free, also after
 * a failure. */
gb_status gb_etcd_check(const gb_etcd_options *options, gb_list *urls, gb_error *err);

/* The user's password as it is now, for the caller to free. */
gb_status gb_etcd_read_password(const gb_etcd_options *options, char **password, gb_error *err);
