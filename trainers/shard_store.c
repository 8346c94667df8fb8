#include "trainers/shard_store.h"

#include "common/system/file.h"
#include "common/system/process.h"
#include "protocol/job_files.h"
#include "protocol/reader.h"
#include "trainers/block_cache.h"
#include "trainers/job_store.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
#include <xxhash.h>

enum { WRITES_IN_FLIGHT = 8, BLOCKS_AT_ONCE = 32, PIECES_AT_ONCE = 1 << 16 };
/* So that their list fits a job's settings. */
enum { SHARDS_A_WORD = 32, SHARD_WORDS = GB_MAX_SHARDS / SHARDS_A_WORD };

typedef struct {
    job_files files;
    gb_client *client;
    uint64_t id;
    uint8_t shards[GB_MAX_SHARDS]; /* by place, as the set was made */
    uint8_t at[GB_MAX_SHARDS];     /* where each place is now, after resharding */
    size_t shard_count;
    char *cache_dir;
    bool caches_writes;
    block_cache cache;
    gb_list writes;      /* block_write, oldest first */
    gb_error lost_write; /* a writer's commit can't tell whose it was, so all fail from then on */
} store;

typedef struct {
    size_t place;
    gb_msg *request;
    gb_pending *pending;
} block_write;

/* A read within one block. */
typedef struct {
    const char *name;
    gb_block_range range;
    char *data;
    int64_t got; /* -1 until it has been read, or if there is no such block */
} piece;

void shard_store_lock(job_files *files)
{
    pthread_mutex_lock(&files->lock);
}

bool shard_store_try_lock(job_files *files)
{
    return pthread_mutex_trylock(&files->lock) == 0;
}

void shard_store_unlock(job_files *files)
{
    pthread_mutex_unlock(&files->lock);
}

static size_t place_of(const store *self, const char *name, uint64_t block)
{
    return (XXH3_64bits(name, strlen(name)) % self->shard_count + block) % self->shard_count;
}

static gb_msg *request_for(const store *self, const char *op)
{
    gb_msg *request = gb_request_new(op);
    gb_put_u64(gb_root(request), "cluster", gb_client_cluster(self->client));
    gb_put_bool(gb_root(request), "sync", false);
    gb_put_u64(gb_root(request), "files", self->id);
    return request;
}

static gb_pending *send_to(store *self, uint32_t shard, gb_msg *request)
{
    gb_put_u64(gb_root(request), "shard", shard);
    return gb_client_send(self->client, (int)shard, request, false);
}

static void pass_to_heirs(store *self)
{
    for (size_t i = 0; i < self->shard_count; i++)
        self->at[i] = (uint8_t)gb_heir_of(self->at[i], gb_client_shard_count(self->client));
}

/* After a shard has said GB_MOVED. */
static gb_status follow_shrinking(store *self, gb_error *err)
{
    GB_TRY(gb_client_locate(self->client, NULL, err));
    pass_to_heirs(self);
    return GB_OK;
}

static void start_write(store *self, block_write *write)
{
    write->pending = send_to(self, self->at[write->place], gb_msg_from(gb_root(write->request)));
}

static gb_status finish_write(store *self, block_write *write, gb_error *err)
{
    gb_status status;
    while ((status = gb_client_await(self->client, &write->pending, NULL, err)) == GB_MOVED) {
        GB_TRY(follow_shrinking(self, err));
        start_write(self, write);
    }
    return status;
}

static void destroy_write(void *item)
{
    gb_pending_destroy(&((block_write *)item)->pending);
    gb_msg_destroy(&((block_write *)item)->request);
    free(item);
}

static gb_status await_writes(store *self, size_t left, gb_error *err)
{
    while (self->writes.count > left) {
        block_write *oldest = gb_list_remove_at(&self->writes, 0);
        if (self->lost_write.code == GB_OK && finish_write(self, oldest, err) != GB_OK)
            self->lost_write = *err;
        destroy_write(oldest);
    }
    return (*err = self->lost_write).code;
}

static gb_status write_block(job_writer *writer, uint64_t block, const void *data, size_t size,
                             gb_error *err)
{
    store *self = (store *)writer->files;
    block_write *write = gb_alloc(1, sizeof *write);
    write->place = place_of(self, writer->name.text, block);
    gb_msg *request = write->request = request_for(self, "put_block");
    gb_put_str(gb_root(request), "file", writer->name.text);
    gb_put_u64(gb_root(request), "block", block);
    gb_put_u64(gb_root(request), "generation", self->files.generation);
    gb_put_array(gb_root(request), "data", (gb_array){GB_UINT8, size, data});
    shard_store_lock(&self->files);
    start_write(self, write);
    gb_list_append(&self->writes, write);
    if (self->caches_writes)
        block_cache_put(&self->cache, writer->name.text, block, data, size);
    const gb_status status = await_writes(self, size < JOB_BLOCK_BYTES ? 0 : WRITES_IN_FLIGHT, err);
    shard_store_unlock(&self->files);
    return status;
}

/* One shard's share of some pieces. */
typedef struct {
    gb_list pieces;
    gb_pending *pending;
} share;

static void ask_for(store *self, uint32_t shard, bool searches, share *own)
{
    gb_msg *request = request_for(self, "read_blocks");
    gb_put_bool(gb_root(request), "search", searches);
    const gb_node names = gb_put_list(gb_root(request), "names");
    gb_block_range *ranges = gb_put_new_array(gb_root(request), "ranges", GB_UINT64,
                                              own->pieces.count * GB_BLOCK_RANGE_NUMBERS);
    for (size_t i = 0; i < own->pieces.count; i++) {
        const piece *each = own->pieces.items[i];
        gb_put_str(names, NULL, each->name);
        ranges[i] = each->range;
    }
    own->pending = send_to(self, shard, request);
}

static gb_status take_answer(store *self, share *own, gb_error *err)
{
    GB_AUTO_MSG *reply = NULL;
    const gb_status status = gb_client_await(self->client, &own->pending, &reply, err);
    if (status != GB_OK) /* what a removed shard had is then searched for */
        return status == GB_MOVED ? follow_shrinking(self, err) : status;
    gb_reader in = gb_read(gb_root(reply), err);
    const gb_array sizes = gb_need_array(&in, "sizes", GB_INT64);
    const gb_array data = gb_need_array(&in, "data", GB_UINT8);
    GB_TRY(in.status);
    for (size_t i = 0, at = 0; i < GB_MIN(own->pieces.count, sizes.count); i++) {
        piece *each = own->pieces.items[i];
        each->got = ((const int64_t *)sizes.data)[i];
        if (each->got <= 0)
            continue;
        if ((uint64_t)each->got > GB_MIN(each->range.size, data.count - at))
            return gb_fail(err, GB_MALFORMED, "a shard sent more of '%s' than was asked",
                           each->name);
        memcpy(each->data, (const char *)data.data + at, (size_t)each->got);
        at += (size_t)each->got;
    }
    return GB_OK;
}

/* Those that have not been read, with one request to each shard. */
static gb_status fetch(store *self, piece *pieces, size_t count, gb_error *err)
{
    GB_AUTO(gb_free) share *shares = gb_alloc(self->shard_count, sizeof *shares);
    for (piece *each = pieces; each < pieces + count; each++)
        if (each->got < 0)
            gb_list_append(&shares[place_of(self, each->name, each->range.block)].pieces, each);
    for (size_t i = 0; i < self->shard_count; i++)
        if (shares[i].pieces.count)
            ask_for(self, self->at[i], false, &shares[i]);
    gb_status status = GB_OK;
    for (share *each = shares; each < shares + self->shard_count; each++) {
        if (status == GB_OK && each->pending)
            status = take_answer(self, each, err);
        gb_pending_destroy(&each->pending);
        gb_list_clear(&each->pieces, NULL);
    }
    return status;
}

static gb_status search_shard(store *self, uint32_t shard, bool stays, piece *pieces, size_t count,
                              gb_error *err)
{
    share own = {0};
    for (piece *each = pieces; each < pieces + count; each++)
        if (each->got < 0)
            gb_list_append(&own.pieces, each);
    if (!own.pieces.count)
        return GB_OK;
    ask_for(self, shard, true, &own);
    const gb_status status = take_answer(self, &own, err);
    for (size_t i = 0; stays && i < own.pieces.count; i++) {
        const piece *each = own.pieces.items[i];
        if (each->got >= 0)
            self->at[place_of(self, each->name, each->range.block)] = (uint8_t)shard;
    }
    gb_list_clear(&own.pieces, NULL);
    return status;
}

/* After resharding, a block may be with an heir, or not yet. The heir comes first, as it has any
 * later generation. Blocks only move to lower ids, so a search downwards can't miss one. */
static gb_status search(store *self, piece *pieces, size_t count, gb_error *err)
{
    GB_AUTO_MSG *reply = NULL;
    GB_TRY(gb_client_locate(self->client, &reply, err));
    gb_reader in = gb_read(gb_root(reply), err);
    const bool resharded = gb_opt_u64(&in, "reshards", 0, UINT64_MAX, 0) > 0;
    const uint32_t members = gb_client_shard_count(self->client);
    in.map = gb_opt_map(&in, "move");
    const uint32_t before = (uint32_t)gb_opt_u64(&in, "from", 0, GB_MAX_SHARDS, 0);
    GB_TRY(in.status);
    pass_to_heirs(self);
    GB_TRY(fetch(self, pieces, count, err));
    for (uint32_t shard = resharded ? GB_MAX(members, before) : 0; shard-- > 0;)
        GB_TRY(search_shard(self, shard, shard < members, pieces, count, err));
    return GB_OK;
}

static void try_cache(const store *self, piece *wanted)
{
    wanted->got = block_cache_read(&self->cache, wanted->name, wanted->range.block,
                                   wanted->range.offset, wanted->data, wanted->range.size);
}

static gb_status cache_block_of(store *self, piece *wanted, gb_error *err)
{
    GB_AUTO(gb_free) char *data = gb_resize(NULL, JOB_BLOCK_BYTES, 1);
    piece whole = {wanted->name, {wanted->range.block, 0, JOB_BLOCK_BYTES}, data, -1};
    GB_TRY(fetch(self, &whole, 1, err));
    if (whole.got >= 0)
        block_cache_put(&self->cache, whole.name, whole.range.block, data, (size_t)whole.got);
    try_cache(self, wanted);
    return GB_OK;
}

static gb_status missing(const char *name, gb_error *err)
{
    return gb_fail(err, GB_NOT_FOUND, "the shards lack the job's file '%s', or some of it", name);
}

static gb_status complete(store *self, piece *pieces, size_t count, gb_error *err)
{
    GB_TRY(fetch(self, pieces, count, err));
    for (const piece *each = pieces; each < pieces + count; each++) {
        if (each->got < 0)
            GB_TRY(search(self, pieces, count, err));
        if (each->got < 0)
            return missing(each->name, err);
        if ((uint64_t)each->got < each->range.size)
            return gb_fail(err, GB_MALFORMED, "the job's file '%s' ends early", each->name);
    }
    return GB_OK;
}

static gb_status read_locked(store *self, const job_read *reads, size_t count, gb_error *err)
{
    GB_AUTO(gb_free) piece *pieces = NULL;
    size_t used = 0, room = 0, bytes = 0;
    for (const job_read *read = reads; read < reads + count; read++) {
        for (size_t done = 0; done < read->size;) {
            const uint64_t at = read->offset + done;
            const size_t size = GB_MIN(read->size - done, JOB_BLOCK_BYTES - at % JOB_BLOCK_BYTES);
            if (used == room)
                pieces = gb_resize(pieces, room = 2 * room + 64, sizeof *pieces);
            piece *each = &pieces[used++];
            *each = (piece){read->name.text,
                            {at / JOB_BLOCK_BYTES, at % JOB_BLOCK_BYTES, size},
                            (char *)read->data + done};
            try_cache(self, each);
            if (each->got < 0 && read->keeps && block_cache_has_room(&self->cache))
                GB_TRY(cache_block_of(self, each, err));
            done += size;
            bytes += size;
            if (used < PIECES_AT_ONCE && bytes < (size_t)BLOCKS_AT_ONCE * JOB_BLOCK_BYTES)
                continue;
            GB_TRY(complete(self, pieces, used, err));
            used = bytes = 0;
        }
    }
    return complete(self, pieces, used, err);
}

static gb_status read_files(job_files *files, const job_read *reads, size_t count, gb_error *err)
{
    shard_store_lock(files);
    const gb_status status = read_locked((store *)files, reads, count, err);
    shard_store_unlock(files);
    return status;
}

/* Gives `*size` bytes from the start of block `first`, which are all of `count` blocks unless the
 * file ends before. */
static gb_status read_blocks(store *self, const char *name, uint64_t first, size_t count,
                             char *data, size_t *size, gb_error *err)
{
    piece pieces[BLOCKS_AT_ONCE];
    shard_store_lock(&self->files);
    for (size_t i = 0; i < count; i++) {
        pieces[i] = (piece){name, {first + i, 0, JOB_BLOCK_BYTES}, data + i * JOB_BLOCK_BYTES};
        try_cache(self, &pieces[i]);
    }
    gb_status status = fetch(self, pieces, count, err);
    *size = 0;
    for (size_t i = 0; status == GB_OK && i < count && *size == i * JOB_BLOCK_BYTES; i++) {
        if (pieces[i].got < 0)
            status = search(self, pieces, count, err);
        if (status == GB_OK && pieces[i].got < 0)
            status = missing(name, err);
        *size += (size_t)GB_MAX(pieces[i].got, 0);
    }
    shard_store_unlock(&self->files);
    return status;
}

/* Most files are small, so it asks for more blocks at a time as it goes. */
static gb_status get_file(job_files *files, const char *name, void **data, size_t *size,
                          gb_error *err)
{
    *size = 0;
    for (size_t first = 0, count = 1, got; *size == first * JOB_BLOCK_BYTES; *size += got) {
        char *grown = realloc(*data, *size + count * JOB_BLOCK_BYTES);
        if (!grown)
            return gb_fail(err, GB_OUT_OF_MEMORY, "no memory for the job's file '%s'", name);
        *data = grown;
        GB_TRY(read_blocks((store *)files, name, first, count, grown + *size, &got, err));
        first += count;
        count = GB_MIN(4 * count, BLOCKS_AT_ONCE);
    }
    return GB_OK;
}

static gb_status copy_file(store *self, const char *name, int fd, gb_error *err)
{
    enum { STEP = 8, STEP_BYTES = STEP * JOB_BLOCK_BYTES };
    GB_AUTO(gb_free) char *data = gb_resize(NULL, STEP_BYTES, 1);
    for (size_t first = 0, got = STEP_BYTES; got == STEP_BYTES; first += STEP) {
        GB_TRY(read_blocks(self, name, first, STEP, data, &got, err));
        GB_TRY(gb_write_at(fd, name, data, got, first * JOB_BLOCK_BYTES, err));
    }
    return GB_OK;
}

static gb_status open_file(job_files *files, const char *name, int *fd, gb_error *err)
{
    store *self = (store *)files;
    *fd = gb_open_nameless(self->cache_dir ? self->cache_dir : gb_lasting_temporary_directory());
    if (*fd < 0 && (*fd = memfd_create(name, MFD_CLOEXEC)) < 0)
        return gb_fail_errno(err, "can't fetch the job's file '%s'", name);
    const gb_status status = copy_file(self, name, *fd, err);
    if (status != GB_OK)
        close(*fd);
    return status;
}

/* Nothing waits for it, and a shard that misses it frees the room at the job's end. */
static void remove_files(job_files *files, const char *name)
{
    store *self = (store *)files;
    shard_store_lock(files);
    for (size_t i = 0; i < self->shard_count; i++) {
        gb_msg *request = request_for(self, "remove_blocks");
        gb_put_str(gb_root(request), "file", name);
        gb_put_u64(gb_root(request), "generation", files->generation);
        gb_pending_destroy(&(gb_pending *){send_to(self, self->at[i], request)});
    }
    shard_store_unlock(files);
}

static void destroy(job_files *files)
{
    store *self = (store *)files;
    gb_list_clear(&self->writes, destroy_write);
    block_cache_close(&self->cache);
    free(self->cache_dir);
    free(self);
}

gb_status shard_store_open(gb_client *client, gb_node place, const char *cache_dir,
                           job_files **files, gb_error *err)
{
    gb_reader in = gb_read(place, err);
    store fresh = {{write_block, NULL, read_files, get_file, open_file, remove_files, destroy,
                    gb_need_u64(&in, "generation", 0, UINT64_MAX)},
                   client,
                   gb_need_u64(&in, "id", 1, UINT64_MAX)};
    const gb_array words = gb_need_array(&in, "shards", GB_UINT64);
    GB_TRY(in.status);
    for (size_t i = 0; i < GB_MIN(words.count, SHARD_WORDS) * SHARDS_A_WORD; i++)
        if (((const uint64_t *)words.data)[i / SHARDS_A_WORD] >> i % SHARDS_A_WORD & 1)
            fresh.shards[fresh.shard_count++] = (uint8_t)i;
    if (!fresh.shard_count)
        return gb_fail(err, GB_INVALID_ARGUMENT, "the job's files are on no shard");
    store *self = gb_alloc(1, sizeof *self);
    *self = fresh;
    memcpy(self->at, self->shards, sizeof self->at);
    if (gb_client_shard_count(client))
        pass_to_heirs(self);
    self->cache_dir = cache_dir ? gb_strdup(cache_dir) : NULL;
    self->caches_writes = true;
    self->cache = block_cache_open(cache_dir);
    pthread_mutex_init(&self->files.lock, NULL);
    *files = &self->files;
    return GB_OK;
}

void shard_store_describe(const job_files *files, gb_node place)
{
    const store *self = (const store *)files;
    uint64_t words[SHARD_WORDS] = {0};
    for (size_t i = 0; i < self->shard_count; i++)
        words[self->shards[i] / SHARDS_A_WORD] |= UINT64_C(1) << self->shards[i] % SHARDS_A_WORD;
    const size_t count = self->shards[self->shard_count - 1] / SHARDS_A_WORD + 1U;
    gb_put_u64(place, "id", self->id);
    gb_put_u64(place, "generation", files->generation);
    gb_put_plain_array(place, "shards", (gb_array){GB_UINT64, count, words});
}

gb_status shard_store_create(gb_client *client, uint64_t id, gb_node shards, const char *cache_dir,
                             job_files **files, gb_error *err)
{
    store fresh = {.id = id};
    for (size_t i = 0; i < GB_MIN(gb_length(shards), GB_MAX_SHARDS); i++)
        if (gb_field_is_str(gb_item(shards, i), "state", "up"))
            fresh.shards[fresh.shard_count++] = (uint8_t)i;
    if (!fresh.shard_count)
        return gb_fail(err, GB_UNAVAILABLE, "no shard is up to hold the job's data");
    gb_msg *request = gb_request_new("open_files");
    gb_put_u64(gb_root(request), "files", id);
    GB_TRY(gb_client_change(client, request, NULL, err));
    GB_AUTO_MSG *place = gb_msg_new();
    shard_store_describe(&fresh.files, gb_root(place));
    GB_TRY(shard_store_open(client, gb_root(place), cache_dir, files, err));
    ((store *)*files)->caches_writes = false;
    return GB_OK;
}

uint64_t shard_store_id(const job_files *files)
{
    return ((const store *)files)->id;
}

bool shard_store_is_at(const job_files *files, gb_node place)
{
    return files && ((const store *)files)->lost_write.code == GB_OK &&
           gb_field_is_u64(place, "id", shard_store_id(files)) &&
           gb_field_is_u64(place, "generation", files->generation);
}

/* Its reply waits for the journals of the shard's copies. */
static gb_pending *ask_to_sync(store *self, size_t place)
{
    gb_msg *request = request_for(self, "sync_blocks");
    gb_put_bool(gb_root(request), "sync", true);
    return send_to(self, self->at[place], request);
}

void shard_store_start_sync(job_files *files)
{
    store *self = (store *)files;
    for (size_t i = 0; i < self->shard_count; i++)
        gb_pending_destroy(
            &(gb_pending *){send_to(self, self->at[i], request_for(self, "sync_blocks"))});
}

gb_status shard_store_sync(job_files *files, gb_error *err)
{
    enum { PAUSE_MS = 10 };
    store *self = (store *)files;
    bool synced[GB_MAX_SHARDS] = {0};
    for (gb_status status = GB_OK;; status = gb_pause(PAUSE_MS, err)) {
        gb_pending *pending[GB_MAX_SHARDS] = {0};
        bool all = true;
        for (size_t i = 0; status == GB_OK && i < self->shard_count; i++)
            if (!synced[i])
                pending[i] = ask_to_sync(self, i);
        for (size_t i = 0; i < self->shard_count; i++) {
            GB_AUTO_MSG *reply = NULL;
            if (status == GB_OK && pending[i])
                status = gb_client_await(self->client, &pending[i], &reply, err);
            if (status == GB_MOVED)
                status = follow_shrinking(self, err);
            gb_pending_destroy(&pending[i]);
            all &= synced[i] |= gb_field_is_true(gb_root(reply), "synced");
        }
        if (status != GB_OK || all)
            return status;
    }
}
