/* A model file, and in the further parts the bodies of requests to `serve`, for every route. */
#include "serve/openapi.h"
#include "serve/queries.h"
#include "tests/fuzz/fuzz.h"

#include "common/system/json.h"

#include <stdlib.h>

static void ask(served_model *model, model_query *query, gb_bytes body)
{
    GB_AUTO(gb_free) char *padded = gb_alloc(body.size + GB_INPUT_PADDING, 1);
    memcpy(padded, body.data, body.size);
    GB_AUTO(gb_free) char *answer = NULL;
    size_t size = 0;
    FILE *out = gb_allocated(open_memstream(&answer, &size));
    gb_error err;
    const gb_status status =
        query(model, (gb_view){padded, body.size}, out, &(answer_note){0}, &err);
    fclose(out);
    GB_AUTO_MSG *parsed = NULL;
    if (status == GB_OK && gb_json_parse(answer, size, &parsed, &err) == GB_MALFORMED)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_begin();
    gb_bytes rest = {data, size};
    GB_AUTO(gb_free) char *path = fuzz_file("model", fuzz_split(&rest, FUZZ_NEXT_PART));
    const serve_settings settings = {path, .max_rows = 20};
    GB_AUTO(served_model_release) served_model *model = NULL;
    if (served_model_read(&settings, &model, &(gb_error){0}) != GB_OK)
        return 0;
    FILE *nowhere = gb_allocated(fopen("/dev/null", "we"));
    openapi_print(model, true, nowhere);
    fclose(nowhere);
    while (rest.data) {
        const gb_bytes body = fuzz_split(&rest, FUZZ_NEXT_PART);
        ask(model, query_predict, body);
        ask(model, query_recommend, body);
        ask(model, query_similar, body);
    }
    return 0;
}
