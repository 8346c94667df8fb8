#include "serve/table_copy.h"

#include "client/changes.h"
#include "engine/memory/index.h"

#include <pthread.h>
#include <stdlib.h>

/* Nobody holds the lock for more keys than this, so nobody waits long for it. */
enum { KEYS_AT_ONCE = 1024 };
/* A copy that is cut off for less than this goes on without reading the whole table again. */
enum { TRACK_SECONDS = 600 };

struct table_copy {
    pthread_rwlock_t lock;
    gb_index index;
    char *cursor;
    uint64_t most_keys;
};

uint64_t table_copy_bytes_for(uint64_t keys, size_t dim)
{
    enum { KEY_AND_HASH_BYTES = 20 };
    return keys * (KEY_AND_HASH_BYTES + dim * sizeof(float));
}

table_copy *table_copy_new(size_t dim)
{
    table_copy *copy = gb_alloc(1, sizeof *copy);
    /* By default, a steady flow of readers would keep the changes out. */
    *copy = (table_copy){PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP,
                         {.value_size = (uint32_t)(dim * sizeof(float))}};
    return copy;
}

void table_copy_destroy(table_copy **copyp)
{
    if (!*copyp)
        return;
    gb_index_clear(&(*copyp)->index);
    free((*copyp)->cursor);
    gb_free(copyp);
}

static void remove_keys(gb_index *index, const uint64_t *keys, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint64_t position;
        gb_index_find(index, &keys[i], 1, &position);
        if (position != GB_ABSENT)
            gb_index_remove(index, position);
    }
}

static gb_status set_keys(table_copy *copy, const uint64_t *keys, size_t count, const char *values,
                          gb_error *err)
{
    gb_index *index = &copy->index;
    uint64_t positions[KEYS_AT_ONCE];
    GB_TRY(gb_index_reserve(index, count, err));
    gb_index_add(index, keys, count, values, positions);
    for (size_t i = 0; i < count; i++)
        memcpy(gb_index_value(index, positions[i]), values + i * index->value_size,
               index->value_size);
    return index->count <= copy->most_keys
               ? GB_OK
               : gb_fail(err, GB_OUT_OF_MEMORY, "the copy has outgrown its memory");
}

static gb_status apply(void *context, const gb_changes_page *page, gb_error *err)
{
    table_copy *copy = context;
    for (size_t first = 0; first < page->deleted_count; first += KEYS_AT_ONCE) {
        pthread_rwlock_wrlock(&copy->lock);
        remove_keys(&copy->index, page->deleted + first,
                    GB_MIN(KEYS_AT_ONCE, page->deleted_count - first));
        pthread_rwlock_unlock(&copy->lock);
    }
    gb_status status = GB_OK;
    for (size_t first = 0; first < page->count && status == GB_OK; first += KEYS_AT_ONCE) {
        pthread_rwlock_wrlock(&copy->lock);
        status = set_keys(copy, page->keys + first, GB_MIN(KEYS_AT_ONCE, page->count - first),
                          (const char *)page->values + first * copy->index.value_size, err);
        pthread_rwlock_unlock(&copy->lock);
    }
    return status;
}

gb_status table_copy_follow(table_copy *copy, gb_table *table, uint64_t most_keys, gb_error *err)
{
    copy->most_keys = most_keys;
    return gb_table_changes(table, &copy->cursor, TRACK_SECONDS, apply, copy, err);
}

uint64_t table_copy_keys(table_copy *copy)
{
    pthread_rwlock_rdlock(&copy->lock);
    const uint64_t count = copy->index.count;
    pthread_rwlock_unlock(&copy->lock);
    return count;
}

void table_copy_read(table_copy *copy, const uint64_t *keys, size_t count, float *values)
{
    const size_t bytes = copy->index.value_size;
    for (size_t first = 0; first < count; first += KEYS_AT_ONCE) {
        const size_t size = GB_MIN(KEYS_AT_ONCE, count - first);
        uint64_t positions[KEYS_AT_ONCE];
        pthread_rwlock_rdlock(&copy->lock);
        gb_index_find(&copy->index, keys + first, size, positions);
        for (size_t i = 0; i < size; i++)
            if (positions[i] != GB_ABSENT)
                memcpy((char *)values + (first + i) * bytes,
                       gb_index_value(&copy->index, positions[i]), bytes);
        pthread_rwlock_unlock(&copy->lock);
    }
}
