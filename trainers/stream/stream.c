#include "trainers/stream/stream.h"

#include "common/base/clock.h"
#include "common/system/json.h"
#include "common/system/process.h"
#include "formats/tensors/safetensors.h"
#include "trainers/click/model_file.h"
#include "trainers/click/schedule.h"
#include "trainers/stream/feed.h"
#include "trainers/stream/learner.h"
#include "trainers/stream/rolling.h"

#include <inttypes.h>
#include <signal.h>
#include <unistd.h>

enum {
    EVENT_MS = 1000,
    SLOW_MS = 5000,  /* a wait for the cluster that is worth a note */
    ECHO_MS = 200,   /* a signal for the process may be followed by one for its group */
    STOP_MS = 30000, /* how long a stream that is stopping waits for the cluster */
};
static const double endless_seconds = 1e9, saving_seconds = 60;

typedef struct {
    training *run;
    const stream_options *options;
    stream_intake intake;
    stream_tables tables;
    stream_learner learner;
    stream_round round;
    rolling_scores scores;

    int64_t began_ms, announced_ms, saved_ms, stopped_ms;
    int64_t busy_ms; /* since when it has waited for the cluster, or 0 */
    bool is_unannounced, is_unshown, is_unsaved; /* the latest rows */
    bool is_slow, is_saving;
} stream;

/* The first signal ends the stream in good order, and a further Ctrl-C at once. */
static gb_status check_signals(stream *self, gb_error *err)
{
    const int number = gb_stop_signal();
    if (number && !self->stopped_ms)
        self->stopped_ms = gb_now_ms();
    if (number == SIGINT && gb_now_ms() - self->stopped_ms > ECHO_MS)
        return gb_check_interrupt(NULL, err);
    if (number) {
        self->intake.is_stopping = true;
        gb_set_stop_signal(0);
    }
    return GB_OK;
}

static gb_status check_wait(void *context, gb_error *err)
{
    stream *self = context;
    GB_TRY(check_signals(self, err));
    const int64_t now = gb_now_ms();
    if (!self->is_saving && self->stopped_ms &&
        now - GB_MAX(self->stopped_ms, self->busy_ms) > STOP_MS)
        return gb_fail(err, GB_TIMEOUT,
                       "the cluster has not answered since the stream was stopped");
    if (!self->is_saving && self->busy_ms && now - self->busy_ms > SLOW_MS && !self->is_slow) {
        training_note(self->run, "Waiting for the cluster; the input is held back meanwhile");
        self->is_slow = true;
    }
    return self->options->check ? self->options->check(self->options->host, err) : GB_OK;
}

static void inherit_counts(stream *self)
{
    const gb_click_model *model = &self->intake.design.model;
    self->learner.bias = model->bias;
    self->learner.rows = gb_click_rows_seen(&model->recipe);
    self->learner.steps = model->recipe.steps;
}

static gb_status carry_on(stream *self, gb_click_named *named, gb_error *err)
{
    const training *run = self->run;
    const gb_node notes = gb_field(gb_root(named->reply), "notes");
    GB_AUTO(gb_free) char *origin = gb_format("'%s'", run->name);
    const float bias = named->model.bias;
    GB_TRY(design_inherit(&self->intake.design, &named->model, notes, origin, err));
    GB_TRY(places_read(notes, &self->intake.places, err));
    named->model.bias = bias;
    GB_TRY(tables_bound(&self->tables, named, err));
    inherit_counts(self);
    training_note(run, "Carrying on %s, which has learnt %" PRIu64 " rows%s", origin,
                  self->learner.rows, run->init_from ? ", so --init-from is not read" : "");
    return tables_count_keys(&self->tables, &self->learner.admitted, err);
}

/* What a stream has stored in a model's file, or NULL. */
static gb_status read_file_notes(const char *path, gb_msg **notes, gb_error *err)
{
    GB_AUTO(gb_safetensors_destroy) gb_safetensors *file = NULL;
    GB_TRY(gb_safetensors_open(path, &file, err));
    gb_reader in = gb_read(gb_safetensors_metadata(file), err);
    const char *text = gb_opt_str(&in, "stream", "{}");
    GB_TRY(in.status);
    return gb_json_parse(text, strlen(text), notes, err) == GB_OK ? GB_OK
                                                                  : gb_explain(err, "%s", path);
}

static gb_status start_from_file(stream *self, gb_error *err)
{
    enum { USUAL_ROW_FEATURES = 20 };
    const char *path = self->run->init_from;
    stream_design *design = &self->intake.design;
    GB_AUTO(gb_click_model_clear) gb_click_model model = {0};
    GB_AUTO_MSG *saved = NULL;
    GB_TRY(gb_click_model_read_head(path, &model, err));
    GB_TRY(read_file_notes(path, &saved, err));
    GB_TRY(design_inherit(design, &model, gb_root(saved), path, err));
    if (places_read(gb_root(saved), &self->intake.places, err) != GB_OK)
        return gb_explain(err, "%s", path);
    GB_AUTO_MSG *notes = gb_msg_new();
    design_write(design, true, gb_root(notes));
    places_write(&self->intake.places, true, gb_root(notes));
    const size_t columns = design->model.schema.columns.count;
    GB_TRY(tables_create(&self->tables, &design->model,
                         columns ? (double)columns : USUAL_ROW_FEATURES, path, gb_root(notes),
                         err));
    inherit_counts(self);
    training_note(self->run, "Starting '%s' from %s", self->run->name, path);
    return tables_count_keys(&self->tables, &self->learner.admitted, err);
}

static gb_status begin(stream *self, gb_error *err)
{
    GB_AUTO(gb_click_named_close) gb_click_named named = {0};
    GB_TRY(tables_open(&self->tables, &named, err));
    if (self->tables.items[GB_WEIGHTS])
        return carry_on(self, &named, err);
    if (self->run->init_from)
        return start_from_file(self, err);
    training_note(self->run, "Waiting for the first rows of '%s'", self->run->name);
    return GB_OK;
}

/* Returns the recent loss, or NaN. */
static double put_figures(const stream *self, gb_node map)
{
    const double loss = rolling_put(&self->scores, map);
    gb_put_u64(map, "rows", rolling_rows(&self->scores));
    gb_put_u64(map, "bad_rows", self->round.bad_rows);
    gb_put_u64(map, "bad_files", self->round.bad_files);
    return loss;
}

static void show(stream *self, bool is_last)
{
    GB_AUTO_MSG *figures = gb_msg_new();
    put_figures(self, gb_root(figures));
    gb_put_f64(gb_root(figures), "seconds", (double)(gb_now_ms() - self->began_ms) / 1000);
    self->is_unshown = !self->options->show(self->run->listener, gb_root(figures), is_last);
}

/* The latest figures go with the notes, unless an event has just had some. */
static gb_status write_notes(stream *self, gb_node notes, bool is_last, gb_error *err)
{
    GB_AUTO_MSG *report = gb_msg_new();
    if (self->is_unannounced && (is_last || gb_now_ms() - self->announced_ms >= EVENT_MS)) {
        const double loss = put_figures(self, gb_put_map(gb_root(report), "metrics"));
        gb_put_f64(gb_root(report), "error", isnan(loss) ? 0 : loss);
        self->announced_ms = gb_now_ms();
        self->is_unannounced = false;
    }
    return tables_write_notes(&self->tables, notes, gb_root(report), is_last, err);
}

/* A new model starts with its head alone. Its places come once their rows are in the tables. */
static gb_status create(stream *self, gb_error *err)
{
    const stream_round *round = &self->round;
    GB_AUTO_MSG *head = gb_msg_new();
    const gb_node notes = gb_root(round->notes);
    for (size_t i = 0; i < gb_length(notes); i++) {
        const char *name;
        GB_TRY(gb_node_str(gb_key(notes, i), &name, err));
        if (strncmp(name, "file", strlen("file")) != 0)
            gb_put_copy(gb_root(head), name, gb_item(notes, i));
    }
    const double row_features =
        round->batch.row_count ? gb_click_batch_row_features(&round->batch) : 1;
    return tables_create(&self->tables, &(gb_click_model){.recipe = round->recipe}, row_features,
                         NULL, gb_root(head), err);
}

static gb_status learn_round(stream *self, gb_error *err)
{
    stream_round *round = &self->round;
    self->began_ms = self->began_ms ? self->began_ms : gb_now_ms();
    if (!self->tables.items[GB_WEIGHTS])
        GB_TRY(create(self, err));
    if (round->starts_over)
        memset(&self->scores, 0, sizeof self->scores);
    if (round->batch.row_count > 0 || round->starts_over) {
        GB_TRY(learner_learn(&self->learner, &self->tables, round, err));
        rolling_add(&self->scores, &round->batch);
    }
    self->is_unannounced = self->is_unshown = true;
    gb_put_u64(gb_root(round->notes), "rows", self->learner.rows);
    gb_put_u64(gb_root(round->notes), "steps", self->learner.steps);
    return write_notes(self, gb_root(round->notes), false, err);
}

/* From the cluster alone, so that the file's places are those of its weights. */
static gb_status save(stream *self, gb_error *err)
{
    static const char *const kept[] = {"sampled",      "unseen_class", "mean_weight",
                                       "row_features", "files",        "file"};
    training *run = self->run;
    GB_AUTO(gb_click_named_close) gb_click_named named = {0};
    GB_TRY(gb_click_named_open(run->client, run->name, &named, err));
    GB_AUTO_MSG *own = gb_msg_new();
    for (size_t i = 0; i < GB_COUNT(kept); i++)
        gb_put_copy(gb_root(own), kept[i],
                    gb_field(gb_field(gb_root(named.reply), "notes"), kept[i]));
    GB_AUTO(gb_free) char *text = gb_json_text(gb_root(own));
    if (!run->output)
        GB_TRY(gb_output_open(run->output_path, &run->output, err));
    const gb_status status = click_save_tables(run, &named.model, named.tables, text, err);
    gb_output_destroy(&run->output);
    self->saved_ms = gb_now_ms();
    return status;
}

static void save_if_due(stream *self)
{
    const double every = self->options->save_every;
    if (!every || !self->is_unsaved || (double)(gb_now_ms() - self->saved_ms) < 1000 * every)
        return;
    gb_error why;
    self->is_saving = true;
    if (save(self, &why) != GB_OK)
        training_note(self->run, "The stream goes on, but its model can't be saved: %s", why.text);
    self->is_saving = self->is_unsaved = false;
    self->saved_ms = gb_now_ms();
}

static gb_status follow(stream *self, gb_error *err)
{
    for (;;) {
        self->busy_ms = 0;
        GB_TRY(check_wait(self, err));
        if (self->stopped_ms)
            feed_wake(&self->intake);
        const intake_outcome outcome = intake_take(&self->intake, self->run, &self->round);
        if (outcome == INTAKE_ENDED)
            return GB_OK;
        self->busy_ms = gb_now_ms();
        if (outcome == INTAKE_ROUND)
            GB_TRY(learn_round(self, err));
        else if (self->tables.items[GB_WEIGHTS] &&
                 gb_now_ms() - self->tables.written_ms >= TABLES_BEAT_MS)
            GB_TRY(write_notes(self, (gb_node){0}, false, err));
        if (self->is_slow)
            training_note(self->run, "The cluster is back");
        self->is_slow = false;
        self->is_unsaved |= outcome == INTAKE_ROUND;
        if (self->is_unshown)
            show(self, false);
        save_if_due(self);
    }
}

static gb_status learn(stream *self, gb_error *err)
{
    pthread_t feeder;
    GB_TRY(gb_thread_start(&feeder, feed_run, &self->intake, err));
    const gb_status status = follow(self, err);
    intake_abandon(&self->intake);
    while (pthread_tryjoin_np(feeder, NULL) != 0) {
        feed_wake(&self->intake);
        usleep(1000);
    }
    return status;
}

static gb_status conclude(stream *self, gb_status status, gb_error *err)
{
    training *run = self->run;
    const bool has_cluster = status == GB_OK;
    if (status == GB_OK)
        status = gb_error_take(&self->intake.failure, err);
    if (!self->tables.items[GB_WEIGHTS] && status == GB_OK &&
        (run->output_path || !self->stopped_ms))
        return gb_fail(err, GB_MALFORMED, "no row has come from %s, so there is no model",
                       gb_input_name_of(run->inputs.items[0]));
    if (!self->tables.items[GB_WEIGHTS])
        return status;
    gb_error why;
    if (self->began_ms)
        show(self, true);
    else if (status == GB_OK)
        training_note(run, "There were no new rows");
    if (has_cluster && write_notes(self, (gb_node){0}, true, &why) != GB_OK && status == GB_OK)
        return (*err = why).code;
    self->is_saving = true;
    gb_client_set_timeout(run->client,
                          self->options->timeout ? self->options->timeout : saving_seconds);
    if (status == GB_OK && run->output_path) {
        GB_TRY(save(self, err));
        gb_put_str(run->result, "model", run->output_path);
    } else if (run->output_path && self->options->saves_after_failure && status != GB_INTERRUPTED &&
               status != GB_TIMEOUT && save(self, &why) == GB_OK) {
        training_note(run, "What was learnt so far is in %s", run->output_path);
    }
    return status;
}

static void destroy(stream **selfp)
{
    stream *self = *selfp;
    gb_client_on_wait(self->run->client, gb_check_interrupt, NULL);
    tables_close(&self->tables);
    learner_clear(&self->learner);
    round_clear(&self->round);
    intake_clear(&self->intake);
    gb_free(selfp);
}

gb_status stream_run(training *run, const stream_options *options, gb_error *err)
{
    GB_AUTO(destroy) stream *self = gb_alloc(1, sizeof *self);
    self->run = run;
    self->options = options;
    self->tables = (stream_tables){run, options};
    self->learner.admit_after = options->admit_after;
    self->saved_ms = gb_now_ms();
    intake_init(&self->intake, run);
    GB_TRY(feed_check(run->inputs.items[0], err));
    if (begin(self, err) != GB_OK) {
        if (self->tables.items[GB_WEIGHTS] && err->code != GB_TIMEOUT)
            tables_write_notes(&self->tables, (gb_node){0}, (gb_node){0}, true, &(gb_error){0});
        return err->code;
    }
    gb_client_on_wait(run->client, check_wait, self);
    gb_client_set_timeout(run->client, options->timeout ? options->timeout : endless_seconds);
    GB_TRY(conclude(self, learn(self, err), err));
    gb_put_str(run->result, "name", run->name);
    put_figures(self, run->result);
    gb_put_u64(run->result, "model_rows", self->learner.rows);
    return GB_OK;
}
