#include "protocol/reader.h"
#include "trainers/click/example_layout.h"

#include <stdlib.h>
#include <string.h>

enum {
    MOST_HELD_BYTES = 4 << 20, /* a smaller input is read once, and each row is a piece */
    SHUFFLED_BYTES = 1 << 20,  /* rows mix within so many, which stay in the cache */
    ROWS_AHEAD = 8,
};

typedef struct {
    gb_example_part own;
    uint64_t first_row, first_mark;
    job_file_name data, marks;
} listed_part;

/* The rows of one piece that are in one part. */
typedef struct {
    const listed_part *part;
    uint64_t first, end; /* in the part */
    uint64_t offsets[2]; /* of the marks around them */
} segment;

/* A row's offset in the buffer, plus 1 if its label is swapped. */
typedef uint64_t row_place;

struct gb_example_file {
    job_files *files;
    char *stem;
    listed_part *parts;
    size_t part_count;
    double weight_unit;
    gb_example_counts counts;
    uint64_t piece_rows, leap;
    gb_common_keys *common; /* or NULL */
    uint64_t *marks;        /* of all parts, once they are held */
    uint64_t mark_count;

    char *buffer;
    size_t used, capacity;
    row_place *held;     /* all rows in order, or NULL */
    row_place *shuffled; /* the same in the order of one epoch */
    gb_random order;     /* which that came from */
    row_place *places;
    size_t rows, row_capacity;
};

static gb_status damaged(const gb_example_file *file, gb_error *err)
{
    return gb_fail(err, GB_MALFORMED, "the job's file '%s' is damaged", file->stem);
}

static uint64_t marks_of(gb_example_part part)
{
    return (part.rows + MARK_ROWS - 1) / MARK_ROWS + 1;
}

static bool are_coprime(uint64_t a, uint64_t b)
{
    while (b != 0) {
        const uint64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a == 1;
}

/* Longer pieces take fewer reads, and shorter ones mix better. */
static void cut_into_pieces(gb_example_file *file)
{
    enum { LEAST_PIECES = 8192, MOST_ROWS = 512, MOST_BYTES = 64 << 10 };
    gb_example_counts *all = &file->counts;
    const uint64_t fitting = GB_MIN(MOST_BYTES / (all->bytes / all->rows + 1), MOST_ROWS);
    const uint64_t marks = GB_MIN(all->rows / LEAST_PIECES, fitting) / MARK_ROWS;
    file->piece_rows = all->bytes <= MOST_HELD_BYTES ? 1 : MARK_ROWS * GB_MAX(marks, 1);
    all->pieces = (all->rows - 1) / file->piece_rows + 1;
    /* Steps of the golden ratio spread evenly, however few one takes. */
    for (file->leap = (uint64_t)(0.6180339887 * (double)all->pieces);
         !are_coprime(file->leap, all->pieces);)
        file->leap++;
}

gb_status gb_example_file_open(job_files *files, const char *stem, gb_example_file **file,
                               gb_error *err)
{
    GB_AUTO_MSG *list = NULL;
    GB_TRY(job_files_get_msg(files, stem, &list, err));
    gb_reader in = gb_read(gb_root(list), err);
    const gb_array numbers = gb_need_array(&in, "parts", GB_UINT64);
    GB_AUTO(gb_example_file_destroy) gb_example_file *fresh = gb_alloc(1, sizeof *fresh);
    const size_t count = numbers.count / PART_NUMBERS;
    *fresh = (gb_example_file){files, gb_strdup(stem), gb_alloc(count + 1, sizeof(listed_part)),
                               count, gb_need_f64(&in, "weight_unit")};
    GB_TRY(in.status);
    if (gb_field_is_true(gb_root(list), "has_common_keys"))
        GB_TRY(get_common_keys(files, stem, &fresh->common, err));
    for (size_t i = 0; i < count; i++) {
        const gb_example_part own = ((const gb_example_part *)numbers.data)[i];
        if (own.rows > own.bytes || own.bytes > INT64_MAX - fresh->counts.bytes)
            return damaged(fresh, err);
        fresh->parts[i] = (listed_part){own, fresh->counts.rows, fresh->mark_count,
                                        job_file_numbered(stem, i), name_of(stem, "marks", i)};
        fresh->mark_count += marks_of(own);
        fresh->counts.rows += own.rows;
        fresh->counts.bytes += own.bytes;
    }
    if (fresh->counts.rows == 0)
        return damaged(fresh, err);
    cut_into_pieces(fresh);
    *file = GB_MOVE(fresh);
    return GB_OK;
}

void gb_example_file_destroy(gb_example_file **filep)
{
    gb_example_file *file = *filep;
    if (!file)
        return;
    free(file->stem);
    free(file->parts);
    free(file->common);
    free(file->marks);
    free(file->buffer);
    free(file->held);
    free(file->shuffled);
    free(file->places);
    gb_free(filep);
}

gb_example_counts gb_example_file_counts(const gb_example_file *file)
{
    return file->counts;
}

typedef struct {
    segment *items;
    size_t count, capacity;
} segment_list;

static void clear_segments(segment_list *list)
{
    free(list->items);
}

/* `first` and `end` count all the input's rows. */
static void add_segments(const gb_example_file *file, uint64_t first, uint64_t end,
                         segment_list *list)
{
    size_t low = 0;
    for (size_t high = file->part_count; high - low > 1;) {
        const size_t middle = low + (high - low) / 2;
        *(file->parts[middle].first_row <= first ? &low : &high) = middle;
    }
    for (const listed_part *part = file->parts + low; first < end; part++) {
        const uint64_t stop = GB_MIN(end, part->first_row + part->own.rows);
        if (list->count == list->capacity)
            list->items =
                gb_resize(list->items, list->capacity = 2 * list->count + 1, sizeof(segment));
        if (stop > first)
            list->items[list->count++] =
                (segment){part, first - part->first_row, stop - part->first_row};
        first = stop;
    }
}

static gb_status hold_marks(gb_example_file *file, gb_error *err)
{
    GB_AUTO(gb_free) uint64_t *marks = gb_resize(NULL, file->mark_count, sizeof *marks);
    GB_AUTO(gb_free) job_read *reads = gb_alloc(file->part_count, sizeof *reads);
    for (size_t i = 0; i < file->part_count; i++) {
        const listed_part *part = &file->parts[i];
        reads[i] = (job_read){part->marks, 0, marks_of(part->own) * sizeof *marks,
                              marks + part->first_mark};
    }
    GB_TRY(job_files_read(file->files, reads, file->part_count, err));
    file->marks = GB_MOVE(marks);
    return GB_OK;
}

/* From its second load on, a reader saves that round trip if it can hold all the marks. */
static gb_status read_marks(gb_example_file *file, segment_list list, gb_error *err)
{
    enum { MOST_HELD_MARKS = 2 << 20 };
    if (!file->marks && file->buffer && file->mark_count <= MOST_HELD_MARKS)
        GB_TRY(hold_marks(file, err));
    GB_AUTO(gb_free) job_read *reads = gb_alloc(2 * list.count + 1, sizeof *reads);
    size_t count = 0;
    for (segment *each = list.items; each < list.items + list.count; each++) {
        const uint64_t marks[] = {each->first / MARK_ROWS, (each->end - 1) / MARK_ROWS + 1};
        for (size_t i = 0; i < GB_COUNT(marks); i++) {
            if (file->marks)
                each->offsets[i] = file->marks[each->part->first_mark + marks[i]];
            else
                reads[count++] = (job_read){each->part->marks, marks[i] * sizeof(uint64_t),
                                            sizeof(uint64_t), &each->offsets[i]};
        }
    }
    return job_files_read(file->files, reads, count, err);
}

static gb_status make_room(gb_example_file *file, size_t bytes, size_t rows, gb_error *err)
{
    if (bytes > file->capacity) {
        free(file->buffer);
        file->buffer = malloc(bytes + bytes / 8);
        file->capacity = file->buffer ? bytes + bytes / 8 : 0;
    }
    if (rows > file->row_capacity) {
        free(file->places);
        file->places = gb_try_alloc(rows + rows / 8, sizeof *file->places);
        file->row_capacity = file->places ? rows + rows / 8 : 0;
    }
    return bytes <= file->capacity && rows <= file->row_capacity
               ? GB_OK
               : gb_fail(err, GB_OUT_OF_MEMORY, "no memory for a task's %zu rows", rows);
}

static gb_status find_rows(gb_example_file *file, const segment *in, gb_error *err)
{
    size_t at = file->used;
    const size_t end = file->used += in->offsets[1] - in->offsets[0];
    row_head head;
    for (uint64_t row = in->first / MARK_ROWS * MARK_ROWS; row < in->end; row++) {
        if (end - at < sizeof head)
            return damaged(file, err);
        __builtin_prefetch(file->buffer + GB_MIN(at + 1024, end));
        memcpy(&head, file->buffer + at, sizeof head);
        if (head.valued > head.count || row_bytes(head) > end - at ||
            (head.common && !(head.wide && file->common)))
            return damaged(file, err);
        if (row >= in->first)
            file->places[file->rows++] = at + (in->part->own.swaps_labels != 0);
        at += row_bytes(head);
    }
    return GB_OK;
}

static gb_status read_segments(gb_example_file *file, segment_list list, gb_error *err)
{
    GB_TRY(read_marks(file, list, err));
    size_t bytes = 0, rows = 0;
    for (const segment *each = list.items; each < list.items + list.count; each++) {
        const uint64_t *offsets = each->offsets;
        if (offsets[0] > offsets[1] || offsets[1] > each->part->own.bytes ||
            (offsets[1] - offsets[0]) % sizeof(uint64_t))
            return damaged(file, err);
        bytes += offsets[1] - offsets[0];
        rows += each->end - each->first;
    }
    GB_TRY(make_room(file, bytes, rows, err));
    GB_AUTO(gb_free) job_read *reads = gb_alloc(list.count + 1, sizeof *reads);
    char *to = file->buffer;
    for (size_t i = 0; i < list.count; to += reads[i++].size) {
        const segment *each = &list.items[i];
        reads[i] =
            (job_read){each->part->data, each->offsets[0], each->offsets[1] - each->offsets[0], to};
    }
    GB_TRY(job_files_read(file->files, reads, list.count, err));
    file->used = file->rows = 0;
    for (size_t i = 0; i < list.count; i++)
        GB_TRY(find_rows(file, &list.items[i], err));
    return GB_OK;
}

static uint64_t piece_at(const gb_example_file *file, uint64_t position, uint64_t seed)
{
    const uint64_t pieces = file->counts.pieces;
    const uint64_t start = gb_random_at(gb_random_stream(seed, 0), position / pieces);
    return (uint64_t)((start + (gb_wide)(position % pieces) * file->leap) % pieces);
}

static void shuffle(row_place *places, size_t count, gb_random *random)
{
    for (size_t left = count; left > 1; left--) {
        const size_t other = gb_random_below((uint32_t)gb_random_next(random), (uint32_t)left);
        const row_place place = places[other];
        places[other] = places[left - 1];
        places[left - 1] = place;
    }
}

static gb_status pick_held(gb_example_file *file, uint64_t first, uint64_t count, uint64_t seed,
                           gb_error *err)
{
    if (!file->held) {
        GB_AUTO(clear_segments) segment_list all = {0};
        add_segments(file, 0, file->counts.rows, &all);
        GB_TRY(read_segments(file, all, err));
        file->held = GB_MOVE(file->places);
        file->row_capacity = 0;
    }
    GB_TRY(make_room(file, 0, count, err));
    const uint64_t rows = file->counts.rows;
    for (file->rows = 0; file->rows < count; file->rows++) {
        const uint64_t position = first + file->rows;
        gb_random order = gb_random_stream(seed, position / rows);
        if (!file->shuffled || order.state != file->order.state) {
            file->order = order;
            file->shuffled = gb_resize(file->shuffled, rows, sizeof(row_place));
            shuffle(memcpy(file->shuffled, file->held, rows * sizeof(row_place)), rows, &order);
        }
        file->places[file->rows] = file->shuffled[position % rows];
    }
    return GB_OK;
}

static gb_status read_pieces(gb_example_file *file, uint64_t first, uint64_t count, uint64_t seed,
                             gb_error *err)
{
    GB_AUTO(clear_segments) segment_list list = {0};
    for (uint64_t i = 0; i < count; i++) {
        const uint64_t row = piece_at(file, first + i, seed) * file->piece_rows;
        add_segments(file, row, GB_MIN(row + file->piece_rows, file->counts.rows), &list);
    }
    GB_TRY(read_segments(file, list, err));
    enum { LEAST_SHUFFLED_PIECES = 32 };
    const size_t window = GB_MAX(SHUFFLED_BYTES / (file->counts.bytes / file->counts.rows + 1),
                                 LEAST_SHUFFLED_PIECES * file->piece_rows);
    const size_t windows = GB_MAX(file->rows / window, 1);
    gb_random random = gb_random_stream(seed, 1 + first);
    for (size_t i = 0, start = 0, end; i < windows; i++, start = end) {
        end = file->rows * (i + 1) / windows;
        shuffle(file->places + start, end - start, &random);
    }
    return GB_OK;
}

gb_status gb_example_file_load(gb_example_file *file, uint64_t first, uint64_t count, uint64_t seed,
                               size_t *rows, gb_error *err)
{
    GB_TRY((file->piece_rows == 1 ? pick_held : read_pieces)(file, first, count, seed, err));
    *rows = file->rows;
    return GB_OK;
}

void gb_example_room_clear(gb_example_room *room)
{
    free(room->keys);
    free(room->values);
    *room = (gb_example_room){0};
}

/* In two steps, since the row says which of the common keys it needs. */
static inline __attribute__((always_inline)) void prefetch_rows(const gb_example_file *file,
                                                                size_t row)
{
    const row_place far = file->places[GB_MIN(row + ROWS_AHEAD, file->rows - 1)];
    for (size_t line = 0; line < 3; line++)
        __builtin_prefetch(file->buffer + GB_MIN(far + 64 * line, file->used));
    if (!file->common)
        return;
    const row_place near = file->places[GB_MIN(row + ROWS_AHEAD / 2, file->rows - 1)];
    const char *at = file->buffer + near / 2 * 2;
    row_head head;
    memcpy(&head, at, sizeof head);
    const uint16_t *cells = (const uint16_t *)(at + cells_offset(head));
    for (size_t i = 0; i < head.common; i++)
        __builtin_prefetch(&file->common->cells[cells[i]]);
}

gb_example gb_example_file_row(const gb_example_file *file, size_t row, gb_example_room *room)
{
    prefetch_rows(file, row);
    const bool swaps = file->places[row] & 1;
    const char *at = file->buffer + (file->places[row] - swaps);
    row_head head;
    memcpy(&head, at, sizeof head);
    double target = 0;
    if (head.has_target)
        memcpy(&target, at + sizeof head, sizeof target);
    at += keys_offset(head);
    const size_t count = (size_t)head.count + head.common;
    if (count >= room->capacity) {
        room->capacity = 2 * count + 1;
        room->keys = gb_resize(room->keys, room->capacity, sizeof *room->keys);
        room->values = gb_resize(room->values, room->capacity, sizeof *room->values);
    }
    uint64_t *const widened = room->keys;
    const uint64_t *keys = head.wide && !head.common ? (const uint64_t *)at : widened;
    for (size_t i = 0; !head.wide && i < head.count; i++)
        widened[i] = ((const uint32_t *)at)[i];
    const float *floats = (const float *)at + ((size_t)head.count << head.wide);
    double *const values = room->values;
    if (head.precise)
        memcpy(values, floats, head.valued * sizeof *values);
    for (size_t i = 0; !head.precise && i < head.valued; i++)
        values[i] = floats[i];
    const double weight = head.weighted ? floats[(size_t)head.valued << head.precise] : 1;
    if (head.common) {
        const uint16_t *cells = (const uint16_t *)(at - keys_offset(head) + cells_offset(head));
        const uint64_t *common = file->common->cells;
        memcpy(widened, at, head.count * sizeof *keys);
        for (size_t i = 0; i < head.common; i++)
            widened[head.count + i] = common[cells[i]];
    }
    return (gb_example){
        keys, count, values, head.valued, head.label != swaps, weight / file->weight_unit, target};
}
