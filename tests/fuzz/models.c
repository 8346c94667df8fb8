/* A model or exported file, and in a second part what the commands apply it to. */
#include "backup/export.h"
#include "formats/vectors/vectors.h"
#include "tests/fuzz/fuzz.h"
#include "trainers/click/recommend.h"
#include "trainers/predictor.h"
#include "trainers/registry.h"

static void read_as_import(const char *path)
{
    GB_AUTO(import_file_destroy) import_file *from = NULL;
    GB_AUTO_MSG *request = gb_msg_new();
    if (import_file_open(path, NULL, &from, &(gb_error){0}) == GB_OK)
        import_file_describe(from, gb_root(request));
}

static void read_as_vectors(const char *path)
{
    GB_AUTO(gb_vectors_reader_destroy) gb_vectors_reader *reader = NULL;
    gb_error err;
    if (gb_vectors_reader_open(path, &reader, &err) != GB_OK)
        return;
    GB_AUTO(gb_free) float *values = gb_resize(NULL, gb_vectors_dim(reader), sizeof *values);
    for (const char *word; gb_vectors_next(reader, &word, &err) == GB_OK && word;)
        if (strlen(word) % 4 && gb_vectors_values(reader, values, &err) != GB_OK)
            return;
}

/* Reads all that printing would. */
static gb_status take_prediction(void *sum, const char *label, gb_array values, gb_error *err)
{
    (void)err;
    *(double *)sum += label ? (double)strlen(label) : 0;
    for (size_t i = 0; i < values.count; i++)
        *(double *)sum += gb_array_at(values, i).real;
    return GB_OK;
}

static void score(const char *model, const char *input)
{
    double sum = 0;
    scoring run = {model, input, .emit = take_prediction, .listener = &sum};
    GB_AUTO_MSG *result = gb_msg_new();
    const trainer *kind;
    gb_error err;
    if (trainer_of_model(model, &kind, &err) != GB_OK)
        return;
    kind->eval(&run, gb_root(result), &err);
    void *loaded = NULL;
    if (kind->predictor && kind->predictor->load(model, &loaded, &err) == GB_OK)
        predictor_run(kind->predictor, loaded, &run, &err);
    if (loaded)
        kind->predictor->unload(loaded);
}

static gb_status take_recommendation(void *unused, const gb_recommendation *found, gb_error *err)
{
    (void)unused, (void)err;
    GB_AUTO_MSG *printed = gb_msg_new();
    const gb_node values = gb_put_list(gb_root(printed), "values");
    for (size_t i = 0; i < found->scores.count; i++)
        gb_value_list_put(found->values, found->numbers[i], values);
    return GB_OK;
}

static void ignore_note(void *unused, const char *text)
{
    (void)unused, (void)text;
}

static void recommend(const char *model, const char *input)
{
    const gb_recommending run = {
        model, "2", .queries = {input}, .top = 3, .emit = take_recommendation, .note = ignore_note};
    gb_recommend_from_file(&run, &(gb_error){0});
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_begin();
    gb_bytes rest = {data, size};
    const gb_bytes content = fuzz_split(&rest, FUZZ_NEXT_PART);
    GB_AUTO(gb_free) char *model = fuzz_file("model", content);
    GB_AUTO(gb_free) char *input = fuzz_file("input", rest);
    read_as_import(model);
    read_as_vectors(model);
    score(model, input);
    recommend(model, input);
    return 0;
}
