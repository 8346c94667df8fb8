#include "common/monitor/address.h"

#include "common/endpoint.h"
#include "protocol/memory.h"

#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { BACKLOG = 128, MOST_BIND_TRIES = 200, BIND_PAUSE_US = 5000 };

gb_status gb_address_parse(const char *text, gb_address *address, gb_error *err)
{
    char port[6];
    int end = 0;
    const bool matched =
        text[0] == '['
            ? sscanf(text, "[%253[0-9a-fA-F:.]]:%5[0-9]%n", address->host, port, &end) == 2
            : sscanf(text, "%253[-0-9a-zA-Z._*]:%5[0-9]%n", address->host, port, &end) == 2;
    if (!matched || text[end] || strtol(port, NULL, 10) > UINT16_MAX)
        return gb_fail(err, GB_INVALID_ARGUMENT, "'%s' is not an address such as 127.0.0.1:7780",
                       text);
    snprintf(address->host, sizeof address->host, "%.*s", (int)(strrchr(text, ':') - text), text);
    address->port = (uint16_t)strtol(port, NULL, 10);
    return GB_OK;
}

static bool is_loopback(const gb_address *address)
{
    GB_AUTO(gb_free) char *endpoint = gb_format("tcp://%s:%u", address->host, address->port);
    return gb_endpoint_is_loopback(endpoint);
}

gb_address gb_address_of_flag(const gb_command *command, const char *text, bool may_be_public,
                              const char *remedy)
{
    gb_address address;
    gb_error err;
    if (gb_address_parse(text, &address, &err) != GB_OK)
        gb_usage_error(command, "--http: %s", err.text);
    if (!may_be_public && !is_loopback(&address))
        gb_usage_error(
            command, "--http: %s is beyond loopback, where anyone could read the metrics: give %s",
            text, remedy);
    return address;
}

static gb_status resolve(const gb_address *address, struct addrinfo **found, gb_error *err)
{
    const bool is_ipv6 = address->host[0] == '[';
    char host[sizeof address->host], port[8];
    snprintf(host, sizeof host, "%.*s", (int)strlen(address->host) - 2 * is_ipv6,
             address->host + is_ipv6);
    snprintf(port, sizeof port, "%u", address->port);
    const struct addrinfo hints = {.ai_flags = AI_PASSIVE,
                                   .ai_family = is_ipv6 ? AF_INET6 : AF_INET,
                                   .ai_socktype = SOCK_STREAM};
    const int failure = getaddrinfo(strcmp(host, "*") ? host : NULL, port, &hints, found);
    return failure ? gb_fail(err, GB_IO_ERROR, "can't listen on %s:%u: %s", address->host,
                             address->port, gai_strerror(failure))
                   : GB_OK;
}

/* A service that was just killed keeps its port until its memory has been freed. */
static bool bind_when_free(int fd, const struct addrinfo *where)
{
    for (int tries = 1; bind(fd, where->ai_addr, where->ai_addrlen) != 0; tries++) {
        if (errno != EADDRINUSE || tries == MOST_BIND_TRIES)
            return false;
        usleep(BIND_PAUSE_US);
    }
    return true;
}

gb_status gb_address_listen(gb_address *address, int *fd, gb_error *err)
{
    struct addrinfo *where;
    GB_TRY(resolve(address, &where, err));
    char port[NI_MAXSERV];
    gb_status status = GB_OK;
    *fd = socket(where->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (*fd < 0 || setsockopt(*fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) != 0 ||
        !bind_when_free(*fd, where) || listen(*fd, BACKLOG) != 0 ||
        getsockname(*fd, where->ai_addr, &where->ai_addrlen) != 0) {
        status = gb_fail_errno(err, "can't listen on %s:%u", address->host, address->port);
        if (*fd >= 0)
            close(*fd);
    } else if (getnameinfo(where->ai_addr, where->ai_addrlen, NULL, 0, port, sizeof port,
                           NI_NUMERICSERV) == 0) {
        address->port = (uint16_t)strtol(port, NULL, 10);
    }
    freeaddrinfo(where);
    return status;
}
