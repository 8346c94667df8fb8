#include "common/system/libcurl.h"

#include "common/base/memory.h"
#include "common/system/library.h"

#include <stdlib.h>
#include <unistd.h>

#define SYMBOL(name) {"curl_" #name, &gb_curl.name},

struct gb_curl_functions gb_curl;

static void set_up(void)
{
    gb_curl.global_init(CURL_GLOBAL_DEFAULT);
}

gb_status gb_curl_load(const char *input, gb_error *err)
{
    static const gb_symbol symbols[] = {GB_CURL_FUNCTIONS(SYMBOL)};
    static gb_library library = {"libcurl.so.4", "libcurl4", symbols, GB_COUNT(symbols), set_up};
    return gb_library_load(&library, input, err);
}

const char *gb_curl_trusted_certificates(void)
{
    const char *const named[] = {getenv("CURL_CA_BUNDLE"), getenv("SSL_CERT_FILE")};
    for (size_t i = 0; i < GB_COUNT(named); i++)
        if (named[i] && *named[i])
            return named[i];
    /* libcurl knows only the place on the system that built it, and a wheel takes it to others. */
    static const char *const places[] = {
        "/etc/ssl/certs/ca-certificates.crt",                /* Debian, Arch, Alpine */
        "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", /* Fedora, RHEL, Amazon Linux */
        "/etc/ssl/ca-bundle.pem",                            /* SUSE */
    };
    for (size_t i = 0; i < GB_COUNT(places); i++)
        if (access(places[i], R_OK) == 0)
            return places[i];
    return NULL;
}
