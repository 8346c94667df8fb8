#include "formats/sources/s3_reply.h"

#include "common/base/memory.h"

#include <expat.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    gb_s3_reply *reply;
    char text[8192]; /* of the innermost element */
    size_t text_size;
    unsigned depth;
    gb_s3_object object;
    bool has_size, is_listing, is_truncated, is_broken;
} parser;

static void start(void *context, const char *name, const char **attributes)
{
    (void)attributes;
    parser *own = context;
    own->is_listing |= own->depth++ == 0 && strcmp(name, "ListBucketResult") == 0;
    own->text_size = 0;
}

static void hear(void *context, const char *text, int size)
{
    parser *own = context;
    const size_t kept = GB_MIN((size_t)size, sizeof own->text - 1 - own->text_size);
    own->is_broken |= own->is_listing && kept < (size_t)size;
    memcpy(own->text + own->text_size, text, kept);
    own->text_size += kept;
}

static void keep(char **field, const char *text)
{
    free(*field);
    *field = *text ? gb_strdup(text) : NULL;
}

static void end(void *context, const char *name)
{
    parser *own = context;
    const char *text = own->text;
    own->text[own->text_size] = '\0';
    if (own->depth == 3 && strcmp(name, "Key") == 0)
        keep(&own->object.key, text);
    if (own->depth == 3 && strcmp(name, "ETag") == 0)
        keep(&own->object.etag, text);
    if (own->depth == 3 && strcmp(name, "Size") == 0) {
        own->object.size = strtoull(text, NULL, 10);
        own->has_size = *text && !text[strspn(text, "0123456789")];
    }
    if (own->depth == 2 && strcmp(name, "Contents") == 0) {
        own->is_broken |= !own->object.key || !own->has_size;
        gb_s3_object *object = gb_alloc(1, sizeof *object);
        *object = own->object;
        gb_list_append(&own->reply->objects, object);
        own->object = (gb_s3_object){0};
        own->has_size = false;
    }
    if (own->depth == 2 && strcmp(name, "IsTruncated") == 0)
        own->is_truncated = strcmp(text, "true") == 0;
    if (own->depth == 2 && strcmp(name, "NextContinuationToken") == 0)
        keep(&own->reply->next_page, text);
    if (own->depth == 2 && strcmp(name, "Code") == 0 && !own->is_listing)
        keep(&own->reply->error_code, text);
    own->depth--;
    own->text_size = 0;
}

bool gb_s3_reply_parse(gb_view xml, gb_s3_reply *reply)
{
    *reply = (gb_s3_reply){0};
    parser own = {reply};
    XML_Parser expat = gb_allocated(XML_ParserCreate(NULL));
    XML_SetUserData(expat, &own);
    XML_SetElementHandler(expat, start, end);
    XML_SetCharacterDataHandler(expat, hear);
    const bool is_xml =
        xml.size <= INT_MAX && XML_Parse(expat, xml.data, (int)xml.size, true) == XML_STATUS_OK;
    XML_ParserFree(expat);
    free(own.object.key);
    free(own.object.etag);
    if (!own.is_truncated)
        gb_free(&reply->next_page);
    return is_xml && !own.is_broken && (own.is_listing || reply->error_code) &&
           (reply->next_page || !own.is_truncated);
}

static void destroy_object(void *item)
{
    gb_s3_object *object = item;
    free(object->key);
    free(object->etag);
    free(object);
}

void gb_s3_reply_release(gb_s3_reply *reply)
{
    gb_list_clear(&reply->objects, destroy_object);
    gb_free(&reply->next_page);
    gb_free(&reply->error_code);
}
