#include "formats/graphs/edge_names.h"

#include "formats/tabular/cell.h"

#include <ctype.h>
#include <string.h>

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

/* Words for a node's part in a link, which leave open what the node is. */
static const char ends[] =
    "source src from head subject start origin sender follower parent target dst dest to tail "
    "object "
    "end destination receiver recipient followee followed following child neighbor neighbour "
    "friend "
    "manager boss cited citing other related next previous left right caller callee ";
static const char kinds[] =
    "item movie film product sku asin song track artist book isbn article ad "
    "business venue course tag game ";

enum { LONGEST_WORD = 32 };

static size_t rank_in(const char *list, gb_view name)
{
    for (size_t rank = 0, size = 0; *list; list += size + 1, rank++) {
        char word[LONGEST_WORD] = "";
        size = strcspn(list, " ");
        memcpy(word, list, size);
        if (gb_names_alike(name, word))
            return rank;
    }
    return SIZE_MAX;
}

size_t gb_edge_name_rank(gb_view name, gb_edge_name_kind kind)
{
    return rank_in(names[kind], name);
}

bool gb_edge_names_are_usual(const gb_view *cells, size_t count)
{
    bool source = false, target = false;
    for (size_t i = 0; i < count; i++) {
        source |= gb_edge_name_rank(cells[i], GB_SOURCE_NAME) != SIZE_MAX;
        target |= gb_edge_name_rank(cells[i], GB_TARGET_NAME) != SIZE_MAX;
    }
    const bool triples =
        count == 3 && rank_in("relation relationship predicate ", cells[1]) != SIZE_MAX;
    return (source && target) || triples;
}

/* The next word of user_id, userId or "User ID", in lower case. False if there is none. */
static bool take_word(const char **at, char *word)
{
    while (**at && !(**at & 0x80) && !isalpha((unsigned char)**at))
        ++*at;
    size_t size = 0;
    for (; size + 1 < LONGEST_WORD && (**at & 0x80 || isalpha((unsigned char)**at)); ++*at) {
        if (size > 0 && isupper((unsigned char)**at) && islower((unsigned char)(*at)[-1]))
            break;
        word[size++] = (char)tolower((unsigned char)**at);
    }
    word[size] = '\0';
    return size > 0;
}

typedef struct {
    char thing[LONGEST_WORD]; /* "user" */
    bool is_id, is_end, is_kind;
} meaning;

static meaning meaning_of(const char *name)
{
    meaning found = {0};
    for (char word[LONGEST_WORD]; take_word(&name, word);) {
        size_t size = strlen(word);
        const bool ends_in_id = size >= 2 && strcmp(word + size - 2, "id") == 0;
        found.is_id |= ends_in_id;
        word[size -= ends_in_id ? 2 : 0] = '\0';
        found.is_end |= rank_in(ends, (gb_view){word, size}) != SIZE_MAX;
        found.is_kind |= rank_in(kinds, (gb_view){word, size}) != SIZE_MAX;
        if (size > 1 && !found.thing[0])
            memcpy(found.thing, word, size + 1);
    }
    return found;
}

gb_node_kinds gb_node_kinds_of(const char *source, const char *target)
{
    const meaning a = meaning_of(source), b = meaning_of(target);
    if (a.is_end || b.is_end || strcasestr(source, b.thing) || strcasestr(target, a.thing))
        return GB_ONE_KIND;
    return (a.is_id && b.is_id) || a.is_kind || b.is_kind ? GB_TWO_KINDS : GB_KINDS_UNKNOWN;
}
