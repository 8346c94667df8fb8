#include "formats/graphs/edge_names.h"

#include "formats/tabular/cell.h"

#include <string.h>
#include <strings.h>

static const char *const names[] = {
    [GB_SOURCE_NAME] =
        "source src from head subject start origin sender follower parent user userid "
        "node person sourceid sourcenode srcid fromid fromnode fromnodeid startid "
        "startnode u ",
    [GB_TARGET_NAME] =
        "target dst dest to tail object end destination receiver recipient followee child "
        "item itemid neighbor neighbour friend targetid targetnode dstid toid tonode "
        "tonodeid endid endnode v ",
    [GB_WEIGHT_NAME] = "weight weights edgeweight w count value strength score rating ",
    [GB_OTHER_NAME] =
        "time timestamp ts date datetime year month unixtime epoch createdat updatedat "
        "eventtime type edgetype label relation rel relationship predicate id edgeid "
        "index unnamed0 key ",
};

/* Words for a node's part in a link, which leave open what the node is; and words for things that
 * users choose. */
static const char parts[] =
    "source src from sender follow parent target dst dest receiver recipient child "
    "neighbo friend manager boss cited citing other related next prev left right call start "
    "subject ";
static const char things[] = "item movie film product sku asin song track artist book isbn article "
                             "business venue course tag game ";

/* The place in the list of the word that the name is or, unless `whole`, holds. */
static size_t rank_in(const char *list, gb_view name, bool whole)
{
    for (size_t rank = 0, size = 0; *list; list += size + 1, rank++) {
        char word[16] = "";
        size = strcspn(list, " ");
        memcpy(word, list, size);
        if (whole ? gb_names_alike(name, word) : strcasestr(name.data, word) != NULL)
            return rank;
    }
    return SIZE_MAX;
}

size_t gb_edge_name_rank(gb_view name, gb_edge_name_kind kind)
{
    return rank_in(names[kind], name, true);
}

bool gb_edge_names_are_triple(const gb_view *three)
{
    char initials[] = {three[0].data[0], three[1].data[0], three[2].data[0]};
    const bool letters = three[0].size == 1 && three[1].size == 1 && three[2].size == 1;
    return rank_in("relation relationship predicate ", three[1], true) != SIZE_MAX ||
           (letters && rank_in("hrt spo ", (gb_view){initials, 3}, true) != SIZE_MAX);
}

bool gb_edge_name_is_time(gb_view name)
{
    const char *end = name.data + name.size;
    return rank_in("t day hour week timestep ", name, true) != SIZE_MAX ||
           rank_in("timestamp _date date_ ", name, false) != SIZE_MAX ||
           (name.size > 4 && (strcasecmp(end - 4, "time") == 0 || strcasecmp(end - 3, "_at") == 0));
}

bool gb_edge_names_are_usual(const gb_view *cells, size_t count)
{
    bool source = false, target = false;
    for (size_t i = 0; i < count; i++) {
        source |= gb_edge_name_rank(cells[i], GB_SOURCE_NAME) != SIZE_MAX;
        target |= gb_edge_name_rank(cells[i], GB_TARGET_NAME) != SIZE_MAX;
    }
    return (source && target) || (count == 3 && gb_edge_names_are_triple(cells));
}

/* "user" of user_id, userId or "User ID". */
static char *stem_of(gb_view name, bool *is_id)
{
    size_t size = name.size;
    *is_id = size >= 2 && strcasecmp(name.data + size - 2, "id") == 0;
    for (size -= *is_id ? 2 : 0; size > 0 && strchr(" _-.12", name.data[size - 1]);)
        size--;
    return gb_format("%.*s", (int)size, name.data);
}

gb_node_kinds gb_node_kinds_of(gb_view source, gb_view target)
{
    bool ids[2];
    GB_AUTO(gb_free) char *one = stem_of(source, &ids[0]);
    GB_AUTO(gb_free) char *other = stem_of(target, &ids[1]);
    GB_AUTO(gb_free) char *text = gb_format("%s %s", one, other);
    const gb_view both = {text, strlen(text)};
    if (strcasestr(one, other) || strcasestr(other, one) ||
        gb_names_are_twins((gb_view){one, strlen(one)}, (gb_view){other, strlen(other)}) ||
        rank_in(parts, both, false) != SIZE_MAX ||
        rank_in("uv ht so st headtail ab xy ij ", both, true) != SIZE_MAX)
        return GB_ONE_KIND;
    return (ids[0] && ids[1]) || rank_in(things, both, false) != SIZE_MAX ? GB_TWO_KINDS
                                                                          : GB_KINDS_UNKNOWN;
}
