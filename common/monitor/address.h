/* HOST:PORT, as --http takes it. */
#pragma once

#include "protocol/error.h"

#include <stdint.h>

typedef struct {
    char host[256]; /* a name, `*`, or an address; one of IPv6 keeps its brackets */
    uint16_t port;
} gb_address;

gb_status gb_address_parse(const char *text, gb_address *address, gb_error *err);

/* A listening TCP socket that does not block. Port 0 is replaced by the one that it got. */
gb_status gb_address_listen(gb_address *address, int *fd, gb_error *err);
