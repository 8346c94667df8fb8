#include "serve/cluster_vectors.h"

#include "serve/client_pool.h"

#include <stdlib.h>

gb_msg *cluster_vectors_lookup(const char *name)
{
    gb_msg *request = gb_request_named("lookup", name);
    gb_put_bool(gb_root(request), "contents", true);
    return request;
}

/* The words are many, so they are fetched again only if the name has a new object. */
static gb_status describe(const serve_settings *settings, pooled_client *own, gb_error *err)
{
    if (!own->client)
        GB_TRY(serve_connect(settings, NULL, NULL, &own->client, err));
    GB_AUTO_MSG *brief = NULL;
    GB_TRY(gb_client_read(own->client, gb_request_named("lookup", settings->model), &brief, err));
    const gb_node now = gb_root(brief),
                  known = own->description ? gb_root(own->description) : (gb_node){0};
    if (own->description && gb_node_equal(gb_field(now, "object"), gb_field(known, "object")))
        return GB_OK;
    gb_msg_destroy(&own->description);
    return gb_client_read(own->client, cluster_vectors_lookup(settings->model), &own->description,
                          err);
}

static gb_status find_similar(const served_model *model, const char *word, size_t top,
                              gb_neighbours *found, gb_error *err)
{
    pooled_client *own = client_pool_take(model->vectors);
    gb_status status = describe(model->settings, own, err);
    const bool is_described = status == GB_OK;
    if (is_described)
        status =
            gb_neighbours_in_object(own->client, gb_root(own->description), word, top, found, err);
    client_pool_put(model->vectors, own, status);
    if (status == GB_OK ||
        (is_described && (status == GB_NOT_FOUND || status == GB_INVALID_ARGUMENT)))
        return status;
    err->code = GB_UNAVAILABLE;
    return gb_explain(err, "can't read the vectors in the cluster");
}

static void release(void *clients)
{
    client_pool_clear(clients);
    free(clients);
}

gb_status cluster_vectors_open(const serve_settings *settings, gb_node description,
                               served_model **model, gb_error *err)
{
    const bool is_table = gb_field_is_str(description, "kind", "table");
    if (gb_field_is_str(description, "kind", "model"))
        return gb_fail(err, GB_UNSUPPORTED,
                       "'%s' has only a network's weights, and not how it reads rows; serve the "
                       "file that 'gradbus train mlp' writes",
                       settings->model);
    if (!is_table && !gb_has(description, "row_names"))
        return gb_fail(err, GB_UNSUPPORTED,
                       "'%s' is a matrix without words, so there is nothing to serve",
                       settings->model);
    idle_pool *clients = gb_alloc(1, sizeof *clients);
    *clients = IDLE_POOL_EMPTY;
    *model = served_model_new(settings, is_table ? "table" : "vectors");
    (*model)->find_similar = find_similar;
    (*model)->release_vectors = release;
    (*model)->vectors = clients;
    return GB_OK;
}
