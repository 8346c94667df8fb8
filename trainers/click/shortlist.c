#include "trainers/click/shortlist.h"

#include <stdlib.h>

enum { MOST_KEPT = 4 };

gb_shortlist *gb_shortlist_new(size_t dim)
{
    gb_shortlist *list = gb_alloc(1, sizeof *list);
    list->ranking.dim = dim;
    list->blank = gb_alloc(1 + dim, sizeof *list->blank);
    list->owners = 1;
    return list;
}

void gb_shortlist_release(gb_shortlist **listp)
{
    gb_shortlist *list = GB_MOVE(*listp);
    if (!list || --list->owners > 0)
        return;
    gb_value_list_clear(&list->candidates);
    gb_ranking_clear(&list->ranking);
    gb_seen_pairs_clear(&list->seen);
    free(list->blank);
    free(list);
}

gb_shortlist *gb_shortlists_find(gb_shortlists *kept, uint64_t key)
{
    gb_shortlist *found = NULL;
    pthread_mutex_lock(&kept->lock);
    for (size_t i = 0; i < kept->items.count && !found; i++)
        if (((gb_shortlist *)kept->items.items[i])->key == key)
            found = gb_list_remove_at(&kept->items, i);
    if (found) {
        found->owners++;
        gb_list_append(&kept->items, found);
    }
    pthread_mutex_unlock(&kept->lock);
    return found;
}

void gb_shortlists_keep(gb_shortlists *kept, uint64_t key, gb_shortlist *list)
{
    list->key = key;
    list->owners++;
    pthread_mutex_lock(&kept->lock);
    gb_list_append(&kept->items, list);
    gb_shortlist *oldest =
        kept->items.count > MOST_KEPT ? gb_list_remove_at(&kept->items, 0) : NULL;
    pthread_mutex_unlock(&kept->lock);
    gb_shortlist_release(&oldest);
}

static void release_item(void *item)
{
    gb_shortlist_release(&(gb_shortlist *){item});
}

void gb_shortlists_clear(gb_shortlists *kept)
{
    gb_list_clear(&kept->items, release_item);
}
