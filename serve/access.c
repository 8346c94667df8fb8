#include "serve/access.h"

#include "common/net/peer.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <time.h>

enum { SHORTEST_TOKEN = 16, LONGEST_TOKEN = 512, LONGEST_FILE = 64 << 10 };

/* Zeros follow the text, so that every comparison covers the same bytes. */
typedef struct {
    char text[LONGEST_TOKEN + 1];
} token;

static gb_status add_token(access_rules *rules, const char *text, size_t size, gb_error *err)
{
    for (size_t i = 0; i < size; i++)
        if ((unsigned char)text[i] <= ' ' || (unsigned char)text[i] > '~')
            return gb_fail(err, GB_INVALID_ARGUMENT, "a token must be ASCII text without spaces");
    if (size < SHORTEST_TOKEN || size > LONGEST_TOKEN)
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "a token must have %d to %d characters; 'openssl rand -hex 32' makes one",
                       SHORTEST_TOKEN, LONGEST_TOKEN);
    token *fresh = gb_alloc(1, sizeof *fresh);
    memcpy(fresh->text, text, size);
    gb_list_append(&rules->tokens, fresh);
    return GB_OK;
}

/* One on each line. */
static gb_status add_tokens(access_rules *rules, const char *origin, const char *text,
                            gb_error *err)
{
    text += strncmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    for (size_t line = 1; *text; line++) {
        text += strspn(text, " \t");
        const size_t whole = strcspn(text, "\r\n");
        size_t size = whole;
        while (size > 0 && (text[size - 1] == ' ' || text[size - 1] == '\t'))
            size--;
        if (size > 0 && add_token(rules, text, size, err) != GB_OK)
            return gb_explain(err, "%s, line %zu", origin, line);
        text += whole + (text[whole] == '\r');
        text += *text == '\n';
    }
    return rules->tokens.count > 0 ? GB_OK
                                   : gb_fail(err, GB_INVALID_ARGUMENT, "%s has no token", origin);
}

static gb_status read_tokens(access_rules *rules, const char *path, gb_error *err)
{
    GB_AUTO(gb_free) char *text = gb_alloc(LONGEST_FILE + 1, 1);
    FILE *file = fopen(path, "re");
    /* The path is not quoted, in case it is the token itself. */
    if (!file)
        return gb_fail_errno(err, "can't read the file that --token-file names");
    const size_t size = fread(text, 1, LONGEST_FILE, file);
    const gb_status status = ferror(file) ? gb_fail_errno(err, "can't read %s", path) : GB_OK;
    fclose(file);
    GB_TRY(status);
    if (size == LONGEST_FILE || strlen(text) < size)
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "%s is not a short file of ASCII text; if it is UTF-16, save it as UTF-8",
                       path);
    return add_tokens(rules, path, text, err);
}

gb_status access_rules_init(access_rules *rules, const serve_settings *settings, gb_error *err)
{
    rules->site = (gb_site){settings->address, "serve", .any_user = gb_switch_is_on("insecure"),
                            .started = time(NULL)};
    if (settings->user)
        GB_TRY(gb_user_parse(settings->user, &rules->site.guest, err));
    const char *variable = getenv(SERVE_TOKEN_VARIABLE);
    if (settings->token_file)
        return read_tokens(rules, settings->token_file, err);
    return variable ? add_tokens(rules, SERVE_TOKEN_VARIABLE, variable, err) : GB_OK;
}

void access_rules_clear(access_rules *rules)
{
    gb_list_clear(&rules->tokens, free);
}

/* Its time depends on nothing that the caller doesn't know already. */
static bool has_token(const access_rules *rules, const char *text)
{
    token given = {0};
    size_t size = strlen(text);
    while (size > 0 && text[size - 1] == ' ')
        size--;
    memcpy(given.text, text, GB_MIN(size, sizeof given.text));
    bool found = false;
    for (size_t i = 0; i < rules->tokens.count; i++) {
        const token *own = rules->tokens.items[i];
        char differing = 0;
        for (size_t at = 0; at < sizeof own->text; at++)
            differing = (char)(differing | (own->text[at] ^ given.text[at]));
        const volatile char outcome = differing; /* so the compiler must finish the loop */
        found |= outcome == 0;
    }
    return found;
}

static gb_status check_token(const access_rules *rules, const char *header, gb_error *err)
{
    static const char scheme[] = "Bearer ";
    if (!header || strncasecmp(header, scheme, strlen(scheme)) != 0)
        return gb_fail(err, GB_PERMISSION_DENIED, "send the header 'Authorization: Bearer TOKEN'");
    header += strlen(scheme);
    return has_token(rules, header + strspn(header, " "))
               ? GB_OK
               : gb_fail(err, GB_PERMISSION_DENIED, "that is not a token of this server");
}

/* Any page can have a browser post to loopback. The browser then says whose page it is. */
static bool is_from_other_site(const serve_request *request)
{
    const char *place = request->origin ? strstr(request->origin, "://") : NULL;
    return request->origin &&
           !(place && request->head.host && strcasecmp(place + 3, request->head.host) == 0);
}

gb_status access_check(const access_rules *rules, const serve_request *request, gb_error *err)
{
    if (rules->tokens.count > 0)
        return check_token(rules, request->authorization, err);
    if (!gb_site_welcomes(&rules->site, &request->head))
        return gb_fail(err, GB_PERMISSION_DENIED,
                       "without a token, the server answers only its own user, and the one that "
                       "--http-user names");
    if (!gb_site_is_addressed(&rules->site, &request->head))
        return gb_fail(
            err, GB_PERMISSION_DENIED,
            "without a token, ask the server by the name localhost or a loopback address");
    return is_from_other_site(request)
               ? gb_fail(err, GB_PERMISSION_DENIED,
                         "without a token, the server doesn't answer the pages of other sites")
               : GB_OK;
}
