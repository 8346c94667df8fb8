/* STEM.k has part k's rows. Each is a row_head, perhaps a target, the keys, the values, perhaps a
 * weight and the cells of its common keys, padded to 8 bytes. STEM-marks.k has the offset of every
 * MARK_ROWS-th row, and then the part's size. STEM lists the parts. */
#pragma once

#include "trainers/click/example_file.h"

enum { MARK_ROWS = 8 };
enum { PART_NUMBERS = sizeof(gb_example_part) / sizeof(uint64_t) };

typedef struct {
    uint32_t count : 27;     /* without the common keys */
    uint32_t has_target : 1; /* or else it is 0 */
    uint32_t weighted : 1;
    uint32_t precise : 1; /* values are doubles, not floats */
    uint32_t wide : 1;    /* keys take 8 bytes, not 4 */
    uint32_t label : 1;
    uint32_t valued : 25;
    uint32_t common : 7;
} row_head;

enum { MOST_KEYS = (1 << 25) - 1, MOST_COMMON_KEYS = (1 << 7) - 1 };

static inline size_t keys_offset(row_head head)
{
    return sizeof head + head.has_target * sizeof(double);
}

static inline size_t cells_offset(row_head head)
{
    return keys_offset(head) + ((size_t)head.count << (2 + head.wide)) +
           ((size_t)head.valued << (2 + head.precise)) + head.weighted * sizeof(float);
}

static inline size_t row_bytes(row_head head)
{
    return (cells_offset(head) + head.common * sizeof(uint16_t) + 7) / 8 * 8;
}

static inline job_file_name name_of(const char *stem, const char *kind, uint64_t part)
{
    GB_AUTO(gb_free) char *both = gb_format("%s-%s", stem, kind);
    return job_file_numbered(both, part);
}

static inline gb_status get_common_keys(job_files *files, const char *stem, gb_common_keys **common,
                                        gb_error *err)
{
    *common = gb_resize(NULL, 1, sizeof **common);
    const job_read read = {name_of(stem, "common", 0), 0, sizeof **common, *common, .keeps = true};
    return job_files_read(files, &read, 1, err);
}
