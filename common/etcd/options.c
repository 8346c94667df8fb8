#include "common/etcd/options.h"

#include "common/base/memory.h"
#include "common/base/text.h"
#include "common/net/endpoint.h"
#include "common/net/endpoint_list.h"
#include "protocol/reader.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum { MOST_MEMBERS = 16, MOST_PASSWORD_BYTES = 1024 };

static gb_status check_cluster_name(const char *name, gb_error *err)
{
    GB_TRY(gb_name_check(name, err));
    /* Or a role for /gradbus/a/ would also cover the cluster "a/b". */
    return strchr(name, '/') ? gb_fail(err, GB_INVALID_ARGUMENT, "a name has no '/'") : GB_OK;
}

gb_option *gb_etcd_flags(gb_etcd_options *options)
{
    *options = (gb_etcd_options){
        .cluster_name = "default",
        .table =
            {
                {"etcd", "URL[,URL]", "be one of several copies, with etcd to decide which leads",
                 .text = &options->urls},
                {"cluster-name", "NAME", "tells this cluster from others in that etcd",
                 .text = &options->cluster_name, .check = check_cluster_name},
                {"etcd-ca", "FILE", "trust only these certificates for etcd", .text = &options->ca},
                {"etcd-cert", "FILE", "the client certificate to show etcd",
                 .text = &options->certificate},
                {"etcd-key", "FILE", "its private key, unless that is in the same file",
                 .text = &options->key},
                {"etcd-user", "NAME", "log in to etcd as this user", .text = &options->user},
                {"etcd-password-file", "FILE",
                 "has the password (default: $" GB_ETCD_PASSWORD_VARIABLE ")",
                 .text = &options->password_file},
            },
    };
    return options->table;
}

static gb_status read_first_line(const char *path, char **line, gb_error *err)
{
    char text[MOST_PASSWORD_BYTES + 2] = "";
    FILE *file = fopen(path, "re");
    const size_t size = file ? fread(text, 1, sizeof text - 1, file) : 0;
    const gb_status status =
        !file || ferror(file) ? gb_fail_errno(err, "can't read %s", path) : GB_OK;
    if (file)
        fclose(file);
    GB_TRY(status);
    if (size > MOST_PASSWORD_BYTES)
        return gb_fail(err, GB_INVALID_ARGUMENT, "%s is over the limit of %d bytes for a password",
                       path, MOST_PASSWORD_BYTES);
    const char *start = text + (strncmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0);
    const size_t length = strcspn(start, "\r\n");
    if (strlen(text) < size || !gb_text_is_utf8(text, size) || length == 0 ||
        start[length + strspn(start + length, " \t\r\n")])
        return gb_fail(err, GB_INVALID_ARGUMENT, "%s must hold a password as one line of UTF-8",
                       path);
    *line = gb_allocated(strndup(start, length));
    return GB_OK;
}

gb_status gb_etcd_read_password(const gb_etcd_options *options, char **password, gb_error *err)
{
    if (options->password_file)
        return read_first_line(options->password_file, password, err);
    const char *given = getenv(GB_ETCD_PASSWORD_VARIABLE);
    if (!given || !*given)
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "--etcd-user needs --etcd-password-file or " GB_ETCD_PASSWORD_VARIABLE);
    /* A secret that was made from a file keeps that file's last newline. */
    *password = gb_allocated(strndup(given, strcspn(given, "\r\n")));
    return GB_OK;
}

static gb_status check_login(const gb_etcd_options *options, gb_error *err)
{
    if (!options->user && options->password_file)
        return gb_fail(err, GB_INVALID_ARGUMENT, "--etcd-password-file needs --etcd-user");
    if (options->user && strchr(options->user, ':'))
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "--etcd-user takes only a name; give the password in --etcd-password-file "
                       "or " GB_ETCD_PASSWORD_VARIABLE);
    GB_AUTO(gb_free) char *password = NULL;
    return options->user ? gb_etcd_read_password(options, &password, err) : GB_OK;
}

static gb_status check_tls_files(const gb_etcd_options *options, gb_error *err)
{
    if (options->key && !options->certificate)
        return gb_fail(err, GB_INVALID_ARGUMENT, "--etcd-key needs --etcd-cert");
    const char *const files[] = {options->ca, options->certificate, options->key};
    for (size_t i = 0; i < GB_COUNT(files); i++)
        if (files[i] && access(files[i], R_OK) != 0)
            return gb_fail_errno(err, "can't read %s", files[i]);
    return GB_OK;
}

/* It drops a last slash. */
static gb_status check_url(const gb_etcd_options *options, char *url, gb_error *err)
{
    const bool is_secure = strncasecmp(url, "https://", strlen("https://")) == 0;
    const bool has_scheme = is_secure || strncasecmp(url, "http://", strlen("http://")) == 0;
    char *host = has_scheme ? strchr(url, '/') + 2 : url;
    if (*host && url[strlen(url) - 1] == '/')
        url[strlen(url) - 1] = '\0';
    const bool has_port = strrchr(host, ':') && !strchr(strrchr(host, ':'), ']');
    GB_AUTO(gb_free) char *endpoint = gb_format("tcp://%s%s", host, has_port ? "" : ":80");
    if (!has_scheme || gb_endpoint_check(endpoint, err) != GB_OK)
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "--etcd: '%s' is not a URL such as https://host:2379", url);
    if (is_secure)
        return GB_OK;
    if (options->ca || options->certificate)
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "--etcd-ca and --etcd-cert are for https://, and %s has no TLS", url);
    if (options->user && !options->insecure && !gb_endpoint_is_loopback(endpoint))
        return gb_fail(err, GB_PERMISSION_DENIED,
                       "the password would go to %s unencrypted: use https://, or give --insecure",
                       url);
    return GB_OK;
}

gb_status gb_etcd_check(const gb_etcd_options *options, gb_list *urls, gb_error *err)
{
    if (strchr(options->urls, '@'))
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "--etcd takes no password in a URL; use --etcd-user and "
                       "--etcd-password-file");
    *urls = gb_endpoints_split(options->urls);
    if (urls->count == 0 || urls->count > MOST_MEMBERS)
        return gb_fail(err, GB_INVALID_ARGUMENT, "--etcd takes 1 to %d URLs", MOST_MEMBERS);
    for (size_t i = 0; i < urls->count; i++)
        GB_TRY(check_url(options, urls->items[i], err));
    GB_TRY(check_tls_files(options, err));
    return check_login(options, err);
}
