/* The XML that S3 answers with: a page of a listing, or an error. */
#pragma once

#include "common/base/list.h"
#include "formats/sources/stream.h"

typedef struct {
    char *key, *etag;
    uint64_t size;
} gb_s3_object;

typedef struct {
    gb_list objects;
    char *next_page;  /* NULL on the last */
    char *error_code; /* such as NoSuchKey; NULL in a listing */
} gb_s3_reply;

/* False if it is neither, or is incomplete. The caller releases the reply in any case. */
bool gb_s3_reply_parse(gb_view xml, gb_s3_reply *reply);
void gb_s3_reply_release(gb_s3_reply *reply);
