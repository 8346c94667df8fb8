#include "common/storage/stand_alone.h"

#include "common/storage/copy_id.h"
#include "common/storage/data_dir.h"
#include "common/storage/store_private.h"
#include "common/system/file.h"
#include "common/system/log.h"

#include <unistd.h>

static gb_status forget_copies(gb_store *store, gb_error *err)
{
    GB_TRY(gb_copy_id_forget(store->options.directory, err));
    store->history.count = 0;
    const gb_snapshot same_again = gb_store_describe_snapshot(store);
    GB_TRY(store->backlog.records ? gb_store_save(store, err) : gb_snapshot_save(&same_again, err));
    gb_log(GB_LOG_WARNING, "this directory has no copies any more; never start the others again");
    return GB_OK;
}

gb_status gb_stand_alone_if_marked(gb_store *store, bool obeys, gb_error *err)
{
    GB_AUTO(gb_free) char *marker = gb_format("%s/" GB_STAND_ALONE, store->options.directory);
    if (access(marker, F_OK) != 0)
        return GB_OK;
    if (obeys)
        GB_TRY(forget_copies(store, err));
    else
        gb_log(GB_LOG_WARNING, "removing %s, which is for a merger that has left --etcd", marker);
    if (unlink(marker) != 0)
        return gb_fail_errno(err, "can't remove %s", marker);
    return gb_sync_parent(marker, err);
}
