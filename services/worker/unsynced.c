#include "services/worker/unsynced.h"

#include "protocol/reader.h"

#include <stdlib.h>

/* Each is named in every request for a task, and is trained on again if the worker dies. */
enum { MOST_TASKS = 128 };

typedef struct {
    uint64_t job, number;
    bool pushed; /* and so has positions */
    uint64_t positions[GB_MAX_SHARDS];
} trained_task;

void unsynced_ask(unsynced *self, bool wait)
{
    for (int k = 0; k < GB_MAX_SHARDS; k++) {
        const uint64_t changes = gb_client_changes_sent(self->client, k);
        if (changes == self->shards[k].changes && !self->shards[k].asked &&
            self->shards[k].synced >= self->shards[k].position)
            continue;
        gb_msg *request = gb_request_new("sync");
        gb_put_u64(gb_root(request), "cluster", gb_client_cluster(self->client));
        gb_put_u64(gb_root(request), "shard", (uint64_t)k);
        gb_put_bool(gb_root(request), "sync", wait);
        self->shards[k].changes = changes;
        gb_pending_destroy(&self->shards[k].asked);
        self->shards[k].asked = gb_client_send(self->client, k, request, false);
    }
}

gb_status unsynced_hear(unsynced *self, gb_error *err)
{
    for (int k = 0; k < GB_MAX_SHARDS; k++) {
        if (!self->shards[k].asked)
            continue;
        GB_AUTO_MSG *reply = NULL;
        self->shards[k].position = UINT64_MAX; /* so that it is asked again if this is cut short */
        const gb_status status = gb_client_await(self->client, &self->shards[k].asked, &reply, err);
        if (status == GB_MOVED) { /* what a removed shard had is on the disks of the others */
            unsynced_learn(self, k, 0, 0);
            continue;
        }
        GB_TRY(status);
        gb_reader in = gb_read(gb_root(reply), err);
        const uint64_t position = gb_need_u64(&in, "position", 0, UINT64_MAX);
        const uint64_t synced = gb_need_u64(&in, "synced", 0, UINT64_MAX);
        GB_TRY(in.status);
        unsynced_learn(self, k, position, synced);
    }
    return GB_OK;
}

gb_status unsynced_wait(unsynced *self, gb_error *err)
{
    unsynced_ask(self, true);
    return unsynced_hear(self, err);
}

void unsynced_learn(unsynced *self, int shard, uint64_t position, uint64_t synced)
{
    self->shards[shard].position = position;
    self->shards[shard].synced = synced;
    /* A position falls when its shard is removed, or a new one has its id. */
    for (size_t i = 0; i < self->tasks.count; i++) {
        uint64_t *needed = &((trained_task *)self->tasks.items[i])->positions[shard];
        *needed = GB_MIN(*needed, position);
    }
}

gb_status unsynced_add(unsynced *self, uint64_t job, uint64_t task, gb_error *err)
{
    trained_task *fresh = gb_alloc(1, sizeof *fresh);
    fresh->job = job;
    fresh->number = task;
    gb_list_append(&self->tasks, fresh);
    return self->tasks.count < MOST_TASKS ? GB_OK : unsynced_wait(self, err);
}

void unsynced_mark_pushed(unsynced *self, uint64_t few)
{
    for (size_t i = 0; i + few < self->tasks.count; i++) {
        trained_task *task = self->tasks.items[i];
        for (int k = 0; !task->pushed && k < GB_MAX_SHARDS; k++)
            task->positions[k] = self->shards[k].position;
        task->pushed = true;
    }
}

static bool is_synced(const unsynced *self, const trained_task *task)
{
    for (int k = 0; k < GB_MAX_SHARDS; k++)
        if (task->positions[k] > self->shards[k].synced)
            return false;
    return task->pushed;
}

gb_node unsynced_report(unsynced *self, gb_node request)
{
    const gb_node earlier = self->tasks.count > 1 ? gb_put_list(request, "earlier") : (gb_node){0};
    gb_node item = {0};
    for (size_t i = 0; i < self->tasks.count;) {
        const trained_task *task = self->tasks.items[i];
        item =
            i + 1 < self->tasks.count ? gb_put_map(earlier, NULL) : gb_put_map(request, "finished");
        gb_put_u64(item, "job", task->job);
        gb_put_u64(item, "task", task->number);
        if (is_synced(self, task)) {
            free(gb_list_remove_at(&self->tasks, i));
        } else {
            gb_put_bool(item, "unsynced", true);
            i++;
        }
    }
    return item;
}

void unsynced_forget(unsynced *self)
{
    gb_list_clear(&self->tasks, free);
    for (int k = 0; k < GB_MAX_SHARDS; k++) {
        gb_pending_destroy(&self->shards[k].asked);
        self->shards[k].changes = gb_client_changes_sent(self->client, k);
        self->shards[k].position = self->shards[k].synced = 0;
    }
}
