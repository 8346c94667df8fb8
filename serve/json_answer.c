#include "serve/json_answer.h"

#include "common/system/json.h"

static const char recommendations_start[] = "{\"recommendations\":[";

void json_answer_clear(json_answer *answer)
{
    gb_free(&answer->classes);
}

void json_answer_classes(void *answer, const char *const *classes, size_t count)
{
    GB_AUTO_MSG *names = gb_msg_new();
    const gb_node list = gb_put_list(gb_root(names), "classes");
    for (size_t i = 0; i < count; i++)
        gb_put_str(list, NULL, classes[i]);
    ((json_answer *)answer)->classes = gb_json_text(list);
}

static void start_predictions(const json_answer *answer)
{
    if (answer->classes)
        fprintf(answer->out, "{\"classes\":%s,\"predictions\":[", answer->classes);
    else
        fputs("{\"predictions\":[", answer->out);
}

gb_status json_answer_prediction(void *listener, const char *label, gb_array values, gb_error *err)
{
    json_answer *answer = listener;
    FILE *out = answer->out;
    if (answer->items++ == 0)
        start_predictions(answer);
    else
        putc_unlocked(',', out);
    if (label) {
        fputs_unlocked("{\"label\": ", out);
        gb_json_print_string(label, out);
    }
    fputs_unlocked(label ? ", \"values\": " : "{\"values\": ", out);
    gb_json_print_array(values, out);
    putc_unlocked('}', out);
    return ferror_unlocked(out) ? gb_fail_errno(err, "can't write the predictions") : GB_OK;
}

void json_answer_end_predictions(const json_answer *answer)
{
    if (answer->items == 0)
        start_predictions(answer);
    fputs("]}\n", answer->out);
}

gb_status json_answer_recommendation(void *listener, const gb_recommendation *found, gb_error *err)
{
    json_answer *answer = listener;
    GB_AUTO_MSG *item = gb_msg_new();
    const gb_node values = gb_put_list(gb_root(item), "values");
    for (size_t i = 0; i < found->scores.count; i++)
        gb_value_list_put(found->values, found->numbers[i], values);
    gb_put_array(gb_root(item), "scores", found->scores);
    GB_AUTO(gb_free) char *text = gb_json_text(gb_root(item));
    fprintf(answer->out, "%s%s", answer->items++ ? "," : recommendations_start, text);
    return ferror(answer->out) ? gb_fail_errno(err, "can't write the recommendations") : GB_OK;
}

void json_answer_end_recommendations(const json_answer *answer)
{
    fprintf(answer->out, "%s]}\n", answer->items ? "" : recommendations_start);
}

void json_answer_neighbours(FILE *out, const char *word, gb_neighbours found)
{
    GB_AUTO_MSG *result = gb_msg_new();
    gb_put_str(gb_root(result), "word", word);
    const gb_node list = gb_put_list(gb_root(result), "neighbours");
    for (size_t i = 0; i < found.count; i++) {
        const gb_node item = gb_put_map(list, NULL);
        gb_put_str(item, "word", found.items[i].word);
        gb_put_f64(item, "score", found.items[i].score);
    }
    gb_json_print(gb_root(result), out);
}
