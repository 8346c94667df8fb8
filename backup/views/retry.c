#include "backup/views/retry.h"

#include "common/system/process.h"

enum { ATTEMPTS = 3, QUEUE_MS = 200 };

gb_status view_with_retries(cluster_view blank, const backup_hooks *hooks, view_attempt *attempt,
                            void *context, gb_error *err)
{
    cleanup_list own, *list = backup_begin(blank.client, hooks, &own);
    list->is_export = blank.is_export;
    for (int attempts = 1;;) {
        cluster_view view = blank;
        list->view = view.id = gb_random_id();
        if (attempt(context, &view, err) == GB_OK) {
            /* Unless it is closed, it stays on the list. */
            if (view_close(&view, err) == GB_OK || !hooks->cleanup)
                return backup_end(view.client, hooks, list, GB_OK);
            return GB_OK;
        }
        view.lost |= err->code == GB_MOVED;
        /* A shard keeps only a few views, so further exports wait for their turn. */
        const bool queues = view.is_export && view.requested && err->code == GB_LIMIT_EXCEEDED;
        if (!queues && (!view.lost || attempts++ == ATTEMPTS))
            return backup_end(view.client, hooks, list, err->code);
        gb_explain(err, "starting the %s again", view.is_export ? "export" : "checkpoint");
        if (!queues && hooks->warn)
            hooks->warn(err->text);
        view_close(&view, err);
        gb_pause(queues ? QUEUE_MS : 0, err);
    }
}
