#include "common/net/endpoint_list.h"

#include "common/base/memory.h"
#include "common/net/endpoint.h"

#include <stdlib.h>
#include <string.h>

#define SPACES " \t\r\n"

static bool has_scheme(const char *text, const char *scheme)
{
    return strncmp(text, scheme, strlen(scheme)) == 0;
}

static size_t length_of_first(const char *text)
{
    size_t length = strcspn(text, ",");
    while (has_scheme(text, "ipc://") && text[length]) {
        const char *next = text + length + strspn(text + length, "," SPACES);
        if (!*next || has_scheme(next, "ipc://") || has_scheme(next, "tcp://"))
            break;
        length += 1 + strcspn(text + length + 1, ",");
    }
    return length;
}

static bool contains(const gb_list *endpoints, const char *endpoint)
{
    for (size_t i = 0; i < endpoints->count; i++)
        if (strcmp(endpoints->items[i], endpoint) == 0)
            return true;
    return false;
}

gb_list gb_endpoints_split(const char *text)
{
    gb_list endpoints = {0};
    while (*(text += strspn(text, "," SPACES))) {
        size_t length = length_of_first(text);
        while (strchr(SPACES, text[length - 1]))
            length--;
        GB_AUTO(gb_free) char *endpoint = gb_format("%.*s", (int)length, text);
        if (!contains(&endpoints, endpoint))
            gb_list_append(&endpoints, GB_MOVE(endpoint));
        text += length;
    }
    return endpoints;
}

void gb_endpoints_release(gb_list *endpoints)
{
    gb_list_clear(endpoints, free);
}

gb_status gb_endpoints_check(const char *text, gb_error *err)
{
    GB_AUTO(gb_endpoints_release) gb_list endpoints = gb_endpoints_split(text);
    for (size_t i = 0; i < endpoints.count; i++)
        GB_TRY(gb_endpoint_check(endpoints.items[i], err));
    return endpoints.count ? GB_OK : gb_endpoint_check(text, err);
}

char *gb_endpoints_word(const char *text)
{
    GB_AUTO(gb_endpoints_release) gb_list endpoints = gb_endpoints_split(text);
    char *word = gb_strdup("");
    for (size_t i = 0; i < endpoints.count; i++) {
        GB_AUTO(gb_free) char *before = word;
        word = gb_format("%s%s%s", before, i ? "," : "", (const char *)endpoints.items[i]);
    }
    return word;
}

bool gb_endpoints_are_loopback(const char *text)
{
    GB_AUTO(gb_endpoints_release) gb_list endpoints = gb_endpoints_split(text);
    for (size_t i = 0; i < endpoints.count; i++)
        if (!gb_endpoint_is_loopback(endpoints.items[i]))
            return false;
    return endpoints.count > 0;
}
