/* libcurl, which is loaded when it is first needed; see library.h. */
#pragma once

#include "common/base/error.h"

#include <curl/curl.h>

/* clang-format off */
#define GB_CURL_FUNCTIONS(X) \
    X(easy_cleanup) X(easy_getinfo) X(easy_init) X(easy_setopt) X(easy_strerror) X(global_init) \
    X(multi_add_handle) X(multi_cleanup) X(multi_info_read) X(multi_init) X(multi_perform) \
    X(multi_poll) X(multi_remove_handle) X(multi_wakeup) X(slist_append) X(slist_free_all)
/* clang-format on */
#define GB_CURL_DECLARE(name) __typeof__(curl_##name) *(name);

/* gb_curl.easy_init is curl_easy_init, and so on. */
extern struct gb_curl_functions {
    GB_CURL_FUNCTIONS(GB_CURL_DECLARE)
} gb_curl;

/* Any thread may call it. `input` is the name of what needs the library. */
gb_status gb_curl_load(const char *input, gb_error *err);

/* The file of the certificates that this system trusts, or that SSL_CERT_FILE or CURL_CA_BUNDLE
 * names. NULL leaves it to libcurl. */
const char *gb_curl_trusted_certificates(void);
