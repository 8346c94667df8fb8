#include "serve/openapi.h"

#include "common/system/json.h"
#include "formats/tabular/typed_columns.h"
#include "protocol/reader.h"

#include <stdarg.h>
#include <stdlib.h>

/* The fields of a map, from JSON of our own in which ' stands for ". */
GB_PRINTF(2) static void put_json(gb_node map, const char *format, ...)
{
    char text[2048];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    GB_AUTO_MSG *parsed = NULL;
    if (gb_json_parse(text, strlen(text), &parsed, &(gb_error){0}) == GB_OK)
        gb_put_fields(map, gb_root(parsed));
}

#define REF(name) "{'$ref': '#/components/schemas/" name "'}"
#define LIST_OF(items) "{'type': 'array', 'items': " items "}"
#define JSON_OF(schema) "'content': {'application/json': {'schema': " schema "}}"

static gb_node put_operation(gb_node paths, const char *path, const char *method,
                             const char *summary)
{
    const gb_node operation = gb_put_map(gb_put_map(paths, path), method);
    put_json(operation, "{'operationId': '%.*s', 'summary': '%s'}", (int)strcspn(path + 1, "."),
             path + 1, summary);
    return operation;
}

static gb_node put_responses(gb_node operation, bool needs_token)
{
    const gb_node responses = gb_put_map(operation, "responses");
    put_json(responses, "{'%d': {'description': 'Not allowed.', " JSON_OF(REF("Error")) "}}",
             needs_token ? 401 : 403);
    put_json(responses,
             "{'503': {'description': 'Busy, or without the model. Try again.', " JSON_OF(
                 REF("Error")) "}}");
    return responses;
}

/* Its request and its answer have the schemas NAMERequest and NAMEAnswer. */
static gb_node put_query(gb_node paths, const char *path, const char *name, const char *summary,
                         bool needs_token)
{
    const gb_node operation = put_operation(paths, path, "post", summary);
    put_json(operation, "{'requestBody': {'required': true, " JSON_OF(REF("%sRequest")) "}}", name);
    const gb_node responses = put_responses(operation, needs_token);
    put_json(responses, "{'200': {'description': 'The answer.', " JSON_OF(REF("%sAnswer")) "}}",
             name);
    put_json(responses,
             "{'400': {'description': 'A fault in the request.', " JSON_OF(REF(
                 "Error")) "},"
                           " '413': {'description': 'Over a limit.', " JSON_OF(REF("Error")) "}}");
    return responses;
}

static void put_watching(gb_node paths, bool needs_token)
{
    put_json(
        put_operation(paths, "/healthz", "get", "Whether it runs, and how stale the model is."),
        "{'security': [], 'responses': {'200': {'description': 'It runs.', " JSON_OF(
            REF("Health")) "}}}");
    put_json(put_operation(paths, "/readyz", "get", "Whether it has a model, and takes requests."),
             "{'security': [], 'responses': {'200': {'description': 'It does.', " JSON_OF(REF(
                 "Health")) "}, '503': {'description': 'Not now.', " JSON_OF(REF("Health")) "}}}");
    put_json(put_responses(put_operation(paths, "/metrics", "get", "Metrics for Prometheus."),
                           needs_token),
             "{'200': {'description': 'The metrics.', 'content': {'text/plain': {}}}}");
    put_json(put_responses(put_operation(paths, "/openapi.json", "get", "This description."),
                           needs_token),
             "{'200': {'description': 'The description.', " JSON_OF("{'type': 'object'}") "}}");
}

static void put_common_schemas(gb_node schemas)
{
    put_json(
        schemas,
        "{'Error': {'type': 'object', 'required': ['error'], 'properties': {'error': {'type': "
        "'object', 'required': ['code', 'message', 'retry'], 'properties': {'code': {'type': "
        "'string'}, 'message': {'type': 'string'}, 'retry': {'type': 'boolean'}}}}},"
        "'Health': {'type': 'object', 'required': ['status'], 'properties': {"
        "'status': {'enum': ['ok', 'waiting', 'stopping']}, 'model': {'type': 'string'},"
        "'kind': {'type': 'string'}, 'source': {'enum': ['file', 'copy', 'shards']},"
        "'loads': {'type': 'integer'}, 'stale_seconds': {'type': 'number'},"
        "'problem': {'type': 'string'}}},"
        "'Number': {'anyOf': [{'type': 'number'}, {'enum': ['NaN', 'Infinity', '-Infinity']}]}}");
}

static void put_quantity_schema(gb_node schemas)
{
    put_json(schemas,
             "{'Quantity': {'description': 'Null is missing. Text is read as in a CSV file.', "
             "'anyOf': [{'type': 'number', 'minimum': -3.4e38, 'maximum': 3.4e38}, {'type': "
             "['boolean', 'null']}, {'type': 'string', 'pattern': "
             "'^(-?[0-9]{1,30}([.][0-9]{1,30})?)?$'}]},"
             "'Category': {'description': 'Null is missing. 7, 7.0 and their text are the same.', "
             "'type': ['string', 'number', 'boolean', 'null']}}");
}

/* The columns NAME[0], NAME[1] and so on are one list. Returns how many there are from `first` on,
 * or 0. */
static size_t vector_length(const gb_columns *columns, size_t first)
{
    size_t length = 0, index = 0;
    GB_AUTO(gb_free) char *name = gb_vector_entry_key(columns->items[first].name, &index);
    for (; name && first + length < columns->count; length++) {
        const gb_column *column = &columns->items[first + length];
        GB_AUTO(gb_free) char *other = gb_vector_entry_key(column->name, &index);
        if (!other || index != length || strcmp(other, name) != 0)
            break;
    }
    return length;
}

static void put_column(gb_node properties, gb_node example, const gb_column *column)
{
    const gb_node schema = gb_put_map(properties, column->name);
    if (column->role != GB_COLUMN_NUMERIC)
        put_json(schema, "{'anyOf': [" REF("Category") ", " LIST_OF(REF("Category")) "]}");
    else
        put_json(schema, "{'$ref': '#/components/schemas/%s'}",
                 column->has_placeholders ? "Category" : "Quantity");
    if (column->has_times)
        put_json(schema, "{'description': 'Seconds, or a time such as 2024-01-31 10:30:00.'}");
    if (column->role == GB_COLUMN_CATEGORICAL)
        gb_put_str(example, column->name, "a");
    else
        gb_put_u64(example, column->name, 1);
}

static void put_table_row(gb_node row, const gb_columns *columns)
{
    put_json(row, "{'type': 'object', 'description': 'An absent column is missing. Other keys are "
                  "ignored, unless the rows have nothing else.'}");
    GB_AUTO_MSG *example = gb_msg_new();
    const gb_node properties = gb_put_map(row, "properties");
    for (size_t i = 0; i < columns->count;) {
        const gb_column *column = &columns->items[i];
        const size_t length = vector_length(columns, i);
        i += GB_MAX(length, 1);
        GB_AUTO(gb_free)
        char *name = gb_format("%.*s", (int)strlen(column->name) - 3, column->name);
        if (length > 0)
            put_json(gb_put_map(properties, name),
                     "{'type': ['array', 'null'], 'minItems': %zu, 'maxItems': %zu, 'items': " REF(
                         "Quantity") "}",
                     length, length);
        else if (column->role & GB_COLUMN_BOTH)
            put_column(properties, gb_root(example), column);
    }
    gb_put_copy(gb_put_list(row, "examples"), NULL, gb_root(example));
}

static void put_sparse_row(gb_node row)
{
    put_json(
        row,
        "{'type': 'object', 'description': 'Features by their index or name, and "
        "namespaces of them.', 'examples': [{'3': 0.5, 'user': {'age': 31}}], "
        "'additionalProperties': {'anyOf': [" REF("Category") ", " LIST_OF(REF(
            "Category")) ", {'type': 'object', 'additionalProperties': " REF("Category") "}]}}");
}

static void put_rows(gb_node properties, const char *name, const served_model *model, int least,
                     bool is_optional)
{
    put_json(properties,
             "{'%s': {'type': %s, 'minItems': %d, 'maxItems': %zu, 'items': " REF("Row") "}}", name,
             is_optional ? "['array', 'null']" : "'array'", least,
             (size_t)model->settings->max_rows);
}

/* Returns its properties. */
static gb_node put_object(gb_node schemas, const char *name, const char *required)
{
    const gb_node schema = gb_put_map(schemas, name);
    put_json(schema, "{'type': 'object', 'additionalProperties': false, 'required': [%s]}",
             required);
    return gb_put_map(schema, "properties");
}

static void put_top(gb_node properties)
{
    put_json(properties,
             "{'top': {'type': ['integer', 'null'], 'minimum': 1, 'maximum': %d, 'default': 10}}",
             SERVE_MOST_TOP);
}

static void put_predict_schemas(gb_node schemas, const served_model *model)
{
    put_quantity_schema(schemas);
    if (model->shape.columns->count > 0)
        put_table_row(gb_put_map(schemas, "Row"), model->shape.columns);
    else
        put_sparse_row(gb_put_map(schemas, "Row"));
    put_rows(put_object(schemas, "PredictRequest", "'rows'"), "rows", model, 0, false);
    const bool has_labels = model->shape.gives_labels;
    put_json(put_object(schemas, "Prediction", has_labels ? "'label', 'values'" : "'values'"),
             "{%s 'values': " LIST_OF(REF("Number")) "}",
             has_labels ? "'label': {'type': 'string'}," : "");
    const gb_node answer = put_object(
        schemas, "PredictAnswer", model->classes ? "'classes', 'predictions'" : "'predictions'");
    put_json(answer, "{'predictions': " LIST_OF(REF("Prediction")) "}");
    if (model->classes)
        put_json(answer, "{'classes': {'description': 'Those whose probabilities the values are.', "
                         "'type': 'array', 'items': {'type': 'string'}}}");
}

/* Those with remembered values come first, since they need no candidates. */
static gb_node put_categories(gb_node schema, const served_model *model)
{
    const gb_columns *columns = model->shape.columns;
    const gb_node names = gb_put_list(schema, "enum");
    for (int remembered = 1; remembered >= 0; remembered--)
        for (size_t i = 0; i < columns->count; i++)
            if (columns->items[i].role & GB_COLUMN_CATEGORICAL &&
                (model->recommender && gb_recommender_remembers(model->recommender, i)) ==
                    remembered)
                gb_put_str(names, NULL, columns->items[i].name);
    return names;
}

/* The example of a row, as a query and a candidate. */
static void put_recommend_example(gb_node schemas, gb_node column)
{
    const char *name = "";
    gb_node_str(column, &name, &(gb_error){0});
    GB_AUTO_MSG *example = gb_msg_new();
    gb_put_str(gb_root(example), "column", name);
    gb_put_copy(gb_root(example), "rows", gb_field(gb_field(schemas, "Row"), "examples"));
    gb_put_str(gb_put_map(gb_put_list(gb_root(example), "candidates"), NULL), name, "a");
    gb_put_bool(gb_root(example), "include_seen", true);
    gb_put_copy(gb_put_list(gb_field(schemas, "RecommendRequest"), "examples"), NULL,
                gb_root(example));
}

static void put_recommend_schemas(gb_node schemas, const served_model *model)
{
    const gb_node request =
        put_object(schemas, "RecommendRequest",
                   model->tables ? "'column', 'rows', 'candidates'" : "'column', 'rows'");
    const gb_node columns = put_categories(gb_put_map(request, "column"), model);
    put_rows(request, "rows", model, 0, false);
    put_top(request);
    put_rows(request, "candidates", model, 1, !model->tables);
    put_rows(request, "seen", model, 0, true);
    gb_put_nil(put_categories(gb_put_map(request, "seen_by"), model), NULL);
    put_json(request, "{'include_seen': {'type': ['boolean', 'null'], 'default': false}}");
    put_recommend_example(schemas, gb_item(columns, 0));
    put_json(put_object(schemas, "Recommendation", "'values', 'scores'"),
             "{'values': " LIST_OF(REF("Category")) ", 'scores': " LIST_OF(REF("Number")) "}");
    put_json(put_object(schemas, "RecommendAnswer", "'recommendations'"),
             "{'recommendations': " LIST_OF(REF("Recommendation")) "}");
}

static void put_similar_schemas(gb_node schemas, const served_model *model)
{
    const gb_node request = put_object(schemas, "SimilarRequest", "'word'");
    const gb_node word = gb_put_map(request, "word");
    put_json(word, "{'type': ['string', 'integer']}");
    if (model->some_word)
        gb_put_str(gb_put_list(word, "examples"), NULL, model->some_word);
    put_top(request);
    put_json(put_object(schemas, "Neighbour", "'word', 'score'"),
             "{'word': {'type': 'string'}, 'score': " REF("Number") "}");
    put_json(put_object(schemas, "SimilarAnswer", "'word', 'neighbours'"),
             "{'word': {'type': 'string'}, 'neighbours': " LIST_OF(REF("Neighbour")) "}");
}

static void put_paths(gb_node paths, const served_model *model, bool needs_token)
{
    if (model->predictor)
        put_query(paths, "/predict", "Predict", "A prediction for each row.", needs_token);
    if (served_model_recommends(model))
        put_query(paths, "/recommend", "Recommend",
                  "For each row, the values of a column that score highest.", needs_token);
    if (model->find_similar)
        put_json(
            put_query(paths, "/similar", "Similar", "The words nearest to one, by cosine.",
                      needs_token),
            "{'404': {'description': 'The model lacks the word.', " JSON_OF(REF("Error")) "}}");
    put_watching(paths, needs_token);
}

void openapi_print(const served_model *model, bool needs_token, FILE *out)
{
    GB_AUTO_MSG *description = gb_msg_new();
    const gb_node root = gb_root(description);
    put_json(root,
             "{'openapi': '3.1.0', 'info': {'title': 'gradbus serve', 'version': '" GB_VERSION
             "', 'description': 'Answers for a model of the kind %s.'}}",
             model->kind);
    if (needs_token)
        put_json(root, "{'security': [{'token': []}]}");
    put_paths(gb_put_map(root, "paths"), model, needs_token);
    const gb_node components = gb_put_map(root, "components");
    if (needs_token)
        put_json(components,
                 "{'securitySchemes': {'token': {'type': 'http', 'scheme': 'bearer'}}}");
    const gb_node schemas = gb_put_map(components, "schemas");
    put_common_schemas(schemas);
    if (model->predictor)
        put_predict_schemas(schemas, model);
    if (served_model_recommends(model))
        put_recommend_schemas(schemas, model);
    if (model->find_similar)
        put_similar_schemas(schemas, model);
    gb_json_print(root, out);
}
