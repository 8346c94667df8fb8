#include "trainers/job_input.h"

#include "formats/tabular/row_reader.h"
#include "formats/text/inputs.h"
#include "trainers/input_notes.h"

#include <stdlib.h>

/* Several parts for each thread let the fast ones do more than the slow. */
enum { PARTS_A_THREAD = 4, LEAST_PART_BYTES = 2 << 20, MOST_PART_BYTES = 64 << 20 };

struct job_input {
    training *run;
    gb_read_options reading;
    job_file_name stem; /* of the copies */
    gb_list held;       /* held_source */
    gb_sources sources; /* theirs, in one array */
    input_notes notes;
    uint64_t copied_bytes;
    bool has_copies;
    bool trains;   /* it is the job's own input, and not that of --valid */
    bool whole;    /* no file may be cut */
    bool streamed; /* every file has a copy */
};

/* One try at a stage. */
typedef struct {
    gb_msg *settings, *results;
    input_span *spans;
    size_t count, capacity;
} plan;

static void release_plan(plan *self)
{
    gb_msg_destroy(&self->settings);
    gb_msg_destroy(&self->results);
    free(self->spans);
    *self = (plan){0};
}

static bool report_copying(void *context)
{
    const job_input *input = context;
    return training_update(input->run, "Reading: %.1f MB", (double)input->copied_bytes / 1e6);
}

static gb_input_watcher watcher_of(job_input *input)
{
    return (gb_input_watcher){report_copying, input};
}

static uint64_t total_size(gb_sources sources)
{
    uint64_t total = 0;
    for (size_t i = 0; i < sources.count; i++)
        total += sources.items[i].size;
    return total;
}

static uint64_t part_size(const training *run, uint64_t total)
{
    const char *chosen = getenv("GRADBUS_PART_BYTES");
    const uint64_t even = total / (PARTS_A_THREAD * run->stage_threads) + 1;
    return chosen && strtoull(chosen, NULL, 10) > 0
               ? strtoull(chosen, NULL, 10)
               : GB_MIN(GB_MAX(even, LEAST_PART_BYTES), MOST_PART_BYTES);
}

static held_source *add_source(job_input *input, const gb_source *source)
{
    held_source *held = gb_alloc(1, sizeof *held);
    held->source = gb_source_copy(source);
    gb_list_append(&input->held, held);
    return held;
}

static gb_status add_copy(job_input *input, gb_input *from, gb_error *err)
{
    const job_file_name name = job_file_numbered(input->stem.text, input->held.count);
    GB_AUTO(job_writer_destroy) job_writer *writer = NULL;
    input->has_copies = true;
    GB_TRY(job_writer_open(input->run->files, name.text, &writer, err));
    for (gb_view view = {.size = 1}; view.size > 0; input->copied_bytes += view.size) {
        GB_TRY(gb_input_peek(from, 1, &view, err));
        GB_TRY(job_writer_add(writer, view.data, view.size, err));
        gb_input_skip(from, view.size);
    }
    held_source *held = add_source(input, gb_input_source(from));
    held->source.size = job_writer_size(writer);
    held_source_use_copy(held, input->run->files, name.text);
    return job_writer_commit(writer, err);
}

/* Adds it as it is, if it can be cut; or else a copy of each file that it holds. */
static gb_status add_unpacked(job_input *input, gb_source *source, gb_error *err)
{
    GB_AUTO(gb_inputs_destroy)
    gb_inputs *files = gb_inputs_of((gb_sources){source, 1}, (gb_input_options){watcher_of(input)});
    for (;;) {
        GB_AUTO(gb_input_destroy) gb_input *file = NULL;
        GB_TRY(gb_inputs_next(files, &file, err));
        if (!file)
            return GB_OK;
        if (gb_input_can_split(file)) {
            add_source(input, source);
            return GB_OK;
        }
        GB_TRY(add_copy(input, file, err));
    }
}

gb_status job_input_open(training *run, const char *stem, gb_strings paths, gb_read_options reading,
                         job_input **inputp, gb_error *err)
{
    GB_AUTO(job_input_destroy) job_input *input = gb_alloc(1, sizeof *input);
    *input = (job_input){run, reading, .notes = {run}, .trains = paths.items == run->inputs.items};
    snprintf(input->stem.text, sizeof input->stem.text, "%.30s-input", stem);
    GB_AUTO(gb_sources_release) gb_sources found = {0};
    GB_TRY(gb_sources_find(paths.items, paths.count, watcher_of(input), &found, err));
    /* A packed file is one task, which is good enough unless it has more than a thread's share. */
    const uint64_t total = total_size(found);
    const uint64_t large = GB_MAX(total / run->stage_threads, part_size(run, 0));
    for (gb_source *source = found.items; source < found.items + found.count; source++) {
        if (source->version && source->size <= large)
            add_source(input, source);
        else
            GB_TRY(add_unpacked(input, source, err));
    }
    if (input->held.count == 0)
        return gb_fail(err, GB_MALFORMED, "%s holds no data", found.items[0].name);
    input->sources =
        (gb_sources){gb_alloc(input->held.count, sizeof(gb_source)), input->held.count};
    for (size_t i = 0; i < input->held.count; i++)
        input->sources.items[i] = ((held_source *)input->held.items[i])->source;
    *inputp = GB_MOVE(input);
    return GB_OK;
}

static void destroy_held(void *item)
{
    held_source_release(item);
    free(item);
}

void job_input_destroy(job_input **inputp)
{
    job_input *input = *inputp;
    if (!input)
        return;
    if (input->has_copies)
        job_files_remove(input->run->files, input->stem.text);
    gb_list_clear(&input->held, destroy_held);
    free(input->sources.items);
    input_notes_release(&input->notes);
    gb_free(inputp);
}

gb_row_source job_input_rows(job_input *input)
{
    return (gb_row_source){.sources = input->sources,
                           .watcher = watcher_of(input),
                           .options = input->reading,
                           .chooses_roles = true,
                           .note = input_notes_say,
                           .context = &input->notes};
}

static gb_status inspect_rows(const void *context, gb_row_source file, gb_node layout, bool *splits,
                              gb_error *err)
{
    const gb_row_source *like = context;
    file.columns = like->columns;
    file.chooses_roles = false;
    file.shape = like->shape;
    file.needs_label = like->needs_label;
    GB_AUTO(gb_row_reader_destroy) gb_row_reader *reader = NULL;
    GB_TRY(gb_row_reader_open(&file, &reader, err));
    *splits = gb_row_reader_layout(reader, layout);
    return GB_OK;
}

input_cutter input_cutter_of_rows(const gb_row_source *like)
{
    return (input_cutter){inspect_rows, like};
}

/* A fault is left for the file's task to find, so that an earlier one is told first. */
static bool can_cut(job_input *input, gb_source *source, input_cutter cutter, gb_node layout)
{
    gb_row_source rows = job_input_rows(input);
    rows.sources = (gb_sources){source, 1};
    const gb_input_options options = {rows.watcher, input->reading.encoding};
    GB_AUTO(gb_inputs_destroy) gb_inputs *files = gb_inputs_of(rows.sources, options);
    GB_AUTO(gb_input_destroy) gb_input *file = NULL;
    gb_error ignored;
    bool splits =
        gb_inputs_next(files, &file, &ignored) == GB_OK && file && gb_input_can_split(file);
    if (splits && cutter.inspect(cutter.context, rows, layout, &splits, &ignored) != GB_OK)
        return false;
    return splits;
}

static void add_span(plan *self, input_span span)
{
    if (self->count == self->capacity)
        self->spans = gb_resize(self->spans, self->capacity = 2 * self->count + 16, sizeof span);
    self->spans[self->count++] = span;
}

/* Small files go together, and large ones are cut into even ranges. */
static void cut(job_input *input, input_cutter cutter, plan *self, gb_node described)
{
    const uint64_t size = part_size(input->run, total_size(input->sources));
    uint64_t gathered = UINT64_MAX; /* the bytes of the last span, if it may take more files */
    for (size_t i = 0; i < input->sources.count; i++) {
        gb_source *source = &input->sources.items[i];
        const gb_node map = gb_put_map(described, NULL);
        input_source_describe(source, map);
        source->cuts_at_spaces = cutter.cuts_at_spaces;
        const uint64_t ranges = (source->size + size / 2) / size;
        if (ranges > 1 && !input->whole &&
            can_cut(input, source, cutter, gb_put_map(map, "layout"))) {
            for (uint64_t k = 0; k < ranges; k++)
                add_span(self, (input_span){i, 1, (uint64_t)((gb_wide)source->size * k / ranges),
                                            (uint64_t)((gb_wide)source->size * (k + 1) / ranges)});
            gathered = UINT64_MAX;
        } else if (gathered < size && source->size < size - gathered &&
                   self->spans[self->count - 1].count < INPUT_SPAN_FILES) {
            self->spans[self->count - 1].count++;
            gathered += source->size;
        } else {
            add_span(self, (input_span){i, 1});
            gathered = source->size;
        }
    }
}

static gb_status send_copy(job_input *input, const gb_source *source, const char *name,
                           gb_error *err)
{
    enum { STEP_BYTES = 4 << 20 };
    GB_AUTO(gb_file_destroy) gb_file *file = NULL;
    GB_AUTO(job_writer_destroy) job_writer *writer = NULL;
    GB_AUTO(gb_free) char *buffer = gb_resize(NULL, GB_MIN(source->size + 1, STEP_BYTES), 1);
    input->has_copies = true;
    GB_TRY(gb_file_open(source, watcher_of(input), &file, err));
    GB_TRY(job_writer_open(input->run->files, name, &writer, err));
    for (uint64_t at = 0; at < source->size; at += STEP_BYTES) {
        const size_t size = GB_MIN(source->size - at, STEP_BYTES);
        GB_TRY(gb_input_watch(watcher_of(input), source->name, err));
        GB_TRY(gb_file_read_at(file, buffer, size, at, err));
        GB_TRY(job_writer_add(writer, buffer, size, err));
        input->copied_bytes += size;
    }
    return job_writer_commit(writer, err);
}

/* Has the workers read a copy of each file, which is sent now unless there is one. */
static gb_status stream(job_input *input, gb_node described, gb_error *err)
{
    for (size_t i = 0; i < input->sources.count; i++) {
        const gb_source *source = &input->sources.items[i];
        const job_file_name name = job_file_numbered(input->stem.text, i);
        if (!source->read_at && !input->streamed)
            GB_TRY(send_copy(input, source, name.text, err));
        if (!source->read_at)
            input_source_set_copy(gb_item(described, i), name.text);
    }
    input->streamed = true;
    return GB_OK;
}

static void make_plan(job_input *input, input_cutter cutter, gb_node settings, plan *self)
{
    self->settings = settings.value ? gb_msg_from(settings) : gb_msg_new();
    const gb_node own = gb_put_map(gb_root(self->settings), "input");
    gb_read_options_write(&input->reading, own);
    gb_put_bool(own, "trains", input->trains);
    gb_put_bool(own, "cuts_at_spaces", cutter.cuts_at_spaces);
    const gb_node described = gb_put_list(own, "sources");
    cut(input, cutter, self, described);
    gb_put_array(own, "spans",
                 (gb_array){GB_UINT64, self->count * INPUT_SPAN_NUMBERS, self->spans});
    for (size_t i = 0; input->run->has_remote_stages && i < input->sources.count; i++) {
        const held_source *held = input->held.items[i];
        if (held->source.read_at)
            input_source_set_copy(gb_item(described, i), held->copy.text);
        else
            input_source_locate(&held->source, gb_item(described, i));
    }
}

static gb_status run_stage(job_input *input, const char *stage, plan *self, gb_error *err)
{
    gb_msg_destroy(&self->results);
    self->results = gb_msg_new();
    const stage_order order = {stage, gb_root(self->settings), self->count, &input->sources};
    return input->run->spread(input->run, &order, gb_put_list(gb_root(self->results), "each"), err);
}

/* The workers get to try for themselves first. */
static gb_status run_or_stream(job_input *input, const char *stage, plan *self, gb_error *err)
{
    training *run = input->run;
    if (!input->streamed) {
        const gb_status status = run_stage(input, stage, self, err);
        if (status != GB_PERMISSION_DENIED || !run->has_remote_stages)
            return status;
        training_note(run, "Sending the input to the cluster, since not all workers can read it");
    }
    GB_TRY(stream(input, gb_field(gb_field(gb_root(self->settings), "input"), "sources"), err));
    job_files_mark(run->files);
    return run_stage(input, stage, self, err);
}

/* `fault` is that of the first task without a result, if there is one. */
static gb_status conclude(job_input *input, const plan *self, gb_error fault, gb_node results,
                          gb_error *err)
{
    const gb_node each = gb_field(gb_root(self->results), "each");
    const size_t done = gb_length(each);
    input->notes.skipped = 0;
    for (size_t i = 0; i < done && fault.code != GB_INTERRUPTED; i++) {
        const input_span span = self->spans[i];
        GB_TRY(input_notes_add(&input->notes, &input->sources.items[span.first], span,
                               gb_item(each, i), input->reading.max_bad_rows, err));
        gb_put_copy(results, NULL, gb_item(each, i));
    }
    if (fault.code == GB_OK)
        input_notes_conclude(&input->notes);
    else if (done < self->count)
        input_notes_place(&input->notes, &input->sources.items[self->spans[done].first],
                          self->spans[done], &fault);
    return (*err = fault).code;
}

gb_status job_input_spread(job_input *input, input_cutter cutter, const char *stage,
                           gb_node settings, gb_node results, gb_error *err)
{
    GB_AUTO(release_plan) plan self = {0};
    job_files_mark(input->run->files);
    make_plan(input, cutter, settings, &self);
    gb_error fault = {0};
    fault.code = run_or_stream(input, stage, &self, &fault);
    const size_t done = gb_length(gb_field(gb_root(self.results), "each"));
    if (fault.code != GB_UNSUPPORTED || done == self.count || !self.spans[done].end)
        return conclude(input, &self, fault, results, err);
    input->whole = true;
    job_files_undo(input->run->files);
    return job_input_spread(input, cutter, stage, settings, results, err);
}
