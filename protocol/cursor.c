#include "protocol/cursor.h"

#include "protocol/reader.h"
#include "protocol/table.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PREFIX "c1" /* with the format's version */
#define BLANKS " \t\r\n"

enum { MOST_DIGITS = 16, MOST_WORDS = 2 + GB_MAX_SHARDS * GB_CURSOR_PART_WORDS };

uint64_t gb_cursor_digest(const gb_cursor *cursor)
{
    uint64_t digest = gb_mix(cursor->table + GB_RANDOM_STEP);
    for (const gb_cursor_part *part = cursor->parts; part < cursor->parts + cursor->count; part++) {
        const uint64_t words[] = {part->era, part->version, part->seen};
        for (size_t i = 0; i < GB_COUNT(words); i++)
            digest = gb_mix(digest + GB_RANDOM_STEP + words[i]);
    }
    return digest;
}

char *gb_cursor_text(const gb_cursor *cursor)
{
    const size_t room =
        sizeof PREFIX + (2 + (size_t)cursor->count * GB_CURSOR_PART_WORDS) * (MOST_DIGITS + 1);
    char *text = gb_alloc(room, 1);
    size_t used = (size_t)snprintf(text, room, PREFIX "-%" PRIx64, cursor->table);
    for (const gb_cursor_part *part = cursor->parts; part < cursor->parts + cursor->count; part++)
        used += (size_t)snprintf(text + used, room - used, "-%" PRIx64 "-%" PRIx64 "-%" PRIx64,
                                 part->era, part->version, part->seen - part->version);
    snprintf(text + used, room - used, "-%" PRIx32, (uint32_t)gb_cursor_digest(cursor));
    return text;
}

/* Returns how many there are, or 0 if the text has anything else. */
static size_t read_words(const char *text, uint64_t words[MOST_WORDS])
{
    size_t count = 0;
    while (*text == '-' && count < MOST_WORDS) {
        const size_t digits = strspn(++text, "0123456789abcdef");
        char word[MOST_DIGITS + 1] = "";
        if (digits == 0 || digits > MOST_DIGITS)
            return 0;
        words[count++] = strtoull(memcpy(word, text, digits), NULL, 16);
        text += digits;
    }
    return text[strspn(text, BLANKS)] ? 0 : count;
}

gb_status gb_cursor_parse(const char *text, gb_cursor *cursor, gb_error *err)
{
    text += strspn(text, BLANKS);
    if (text[0] == PREFIX[0] && text[1] > PREFIX[1] && text[1] <= '9' && text[2] == '-')
        return gb_fail(err, GB_UNSUPPORTED_VERSION,
                       "the cursor has format version %c, and this release reads %c", text[1],
                       PREFIX[1]);
    if (strncmp(text, PREFIX "-", strlen(PREFIX "-")) != 0)
        return gb_fail(err, GB_INVALID_ARGUMENT, "'%.60s' is not a cursor, which begins with %s-",
                       text, PREFIX);
    uint64_t words[MOST_WORDS];
    const size_t count = read_words(text + strlen(PREFIX), words);
    if (count > 2 && (count - 2) % GB_CURSOR_PART_WORDS == 0) {
        cursor->table = words[0];
        cursor->count = 0;
        for (const uint64_t *part = words + 1; part < words + count - 1;
             part += GB_CURSOR_PART_WORDS)
            cursor->parts[cursor->count++] = (gb_cursor_part){part[0], part[1], part[1] + part[2]};
        if ((uint32_t)gb_cursor_digest(cursor) == words[count - 1])
            return GB_OK;
    }
    return gb_fail(err, GB_INVALID_ARGUMENT, "the cursor is cut short or mistyped");
}

gb_status gb_cursor_check_table(const gb_cursor *cursor, uint64_t cluster, uint64_t object,
                                gb_error *err)
{
    if (cursor->table == gb_cursor_table(cluster, object))
        return GB_OK;
    return gb_fail(err, GB_OUT_OF_RANGE,
                   "the cursor is of another table, or this one has been restored or made anew");
}

void gb_cursor_put(const gb_cursor *cursor, gb_node request)
{
    if (cursor->count)
        gb_put_array(
            request, "since",
            (gb_array){GB_UINT64, (size_t)cursor->count * GB_CURSOR_PART_WORDS, cursor->parts});
}

gb_status gb_cursor_read(gb_node request, gb_cursor *cursor, gb_error *err)
{
    cursor->table = cursor->count = 0;
    if (!gb_has(request, "since"))
        return GB_OK;
    gb_reader in = gb_read(request, err);
    const gb_array words = gb_need_array(&in, "since", GB_UINT64);
    GB_TRY(in.status);
    if (!words.count || words.count % GB_CURSOR_PART_WORDS ||
        words.count / GB_CURSOR_PART_WORDS > GB_MAX_SHARDS)
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "field 'since' must have three numbers for each of 1 to %d shards",
                       GB_MAX_SHARDS);
    cursor->count = (uint32_t)(words.count / GB_CURSOR_PART_WORDS);
    memcpy(cursor->parts, words.data, words.count * sizeof(uint64_t));
    return GB_OK;
}

gb_status gb_step_change_read(gb_node request, gb_step_change *change, gb_error *err)
{
    gb_reader in = gb_read(request, err);
    *change = (gb_step_change){gb_need_u64(&in, "step", 0, INT64_MAX),
                               (uint32_t)gb_opt_u64(&in, "aged", 0, GB_MAX_AGE, 0)};
    if (!gb_has(request, "imported"))
        return in.status;
    const gb_array imported = gb_need_array(&in, "imported", GB_UINT64);
    GB_TRY(in.status);
    if (imported.count != 2)
        return gb_fail(err, GB_INVALID_ARGUMENT, "field 'imported' must have two numbers");
    change->imported = imported.data;
    return GB_OK;
}

void gb_step_change_put(const gb_step_change *change, gb_node request)
{
    gb_put_u64(request, "step", change->step);
    if (change->aged)
        gb_put_u64(request, "aged", change->aged);
    if (change->imported)
        gb_put_plain_array(request, "imported", (gb_array){GB_UINT64, 2, change->imported});
}
