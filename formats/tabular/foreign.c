#include "formats/tabular/foreign.h"

#include "common/base/memory.h"
#include "formats/tabular/record.h"

#include <ctype.h>
#include <regex.h>
#include <stdlib.h>

enum { HEAD_BYTES = 8 << 10 };

#define EXPORT "export its table as CSV or Parquet"
#define EDGES "write its edges as a list, as NetworkX's write_edgelist does"
#define LINE "[^\r\n]*[\r\n]+"
#define PAIRS                                                                                      \
    "[^ ,;\t\r\n]+[ ,;\t]+[0-9]+[:=]-?[0-9]([.,][0-9]+)?[ "                                        \
    ",;\t]+[0-9]+[:=][-0-9][^\r\n]*([\r\n]+|$)"
#define BLANKS "[ \t\r\n]*"

/* The patterns apply from the first character that is no blank, and see a NUL as \1. */
static const struct {
    const char *starts; /* with one of these, which spares most files the pattern */
    const char *pattern, *name, *advice;
} formats[] = {
    {"O", "Obj\1.{1,4}(avro|[[:alpha:]]+\\.)", "an Avro file", EXPORT},
    {"O", "ORC[\1-\x08\x0B\x0C\x0E-\x1F\n]", "an ORC file", EXPORT},
    {"S", "SQLite format 3\1", "an SQLite database", EXPORT},
    {"\xD0", "\xD0\xCF\x11\xE0", "an Excel workbook", "save the sheet as CSV"},
    {"\x93", "\x93NUMPY", "a NumPy array", "save it with numpy.savetxt"},
    {"\x89", "\x89HDF", "an HDF5 file", EXPORT},
    {"\x80", "\x80[\2-\5]", "a Python pickle", EXPORT},
    {"XR", "(RDX[23]\n)?X\n\1\1\1[\2\3]", "an R data file", EXPORT},
    {"%", "%PDF-", "a PDF document", EXPORT},
    {"{", "\\{\\\\rtf", "an RTF document", "save it as plain text"},
    {"v", "version https://git-lfs", "a Git LFS pointer", "fetch the file with git lfs pull"},
    {"<", "<(\\?xml|!doctype|!--|(html|head|body|table|div|graphml|gexf)[ >\r\n])", "XML or HTML",
     EXPORT},
    {"<", "<[a-z_][a-z0-9_.-]*( [^<>]*=[^<>]*)?>" BLANKS "<.*</", "XML or HTML", EXPORT},
    {"[", "\\[" BLANKS "([[{\"]|[\r\n]|-?[0-9.]+" BLANKS ",.*]" BLANKS "$)", "a JSON array",
     "write an object in each line, as jq -c '.[]' or pandas' to_json(orient='records', "
     "lines=True) do"},
    {"[", "\\[(-?[0-9.e+-]+, ?)+[^\r\n]*],?[\r\n]", "a JSON array in each line",
     "write an object in each line"},
    {"{", "\\{" BLANKS "[\"'][^\r\n]*[\"']" BLANKS ":", "JSON, but not JSON Lines",
     "write an object in each line, with double quotes"},
    {"%@", "(%" LINE BLANKS ")*@(relation|attribute)[ \t]", "an ARFF file", EXPORT},
    {"%", "%%MatrixMarket +matrix +array", "a dense Matrix Market file", EXPORT},
    {"-/cidbp",
     "((--|/\\*)" LINE BLANKS
     ")*(create table|insert into|drop table|begin transaction|pragma) ?[^,\r\n]*[(;]",
     "an SQL dump", EXPORT},
    {"-%", "(%YAML|---[\r\n]|- [a-z_\"]+: )", "YAML", EXPORT},
    {"_", "__label__[^ ,\t]+( |\t[^\t\r\n ]+ [^\t\r\n]*[\r\n])", "fastText's format", EXPORT},
    {"(", "\\([^\r\n]*,[^\r\n]*\\)[\r\n]+\\(", "rows that Python or Spark printed", EXPORT},
    {"\\", "\\\\begin\\{", "a LaTeX table", EXPORT},
    {"*", "\\*(vertices|network) ", "a Pajek file", EDGES},
    {"gcds", "(creator " LINE ")?(graph" BLANKS "\\[|(strict )?(di)?graph [^\r\n]*\\{)",
     "a GML or DOT file", EDGES},
    {NULL,
     "(" LINE "){0,5}(\\|? *:?-{2,}:? *[|+][-|+: ]*|\\+[-=+]{3,}\\+|\\|( *:?-+:? *\\|)+ *)[\r\n]",
     "a table drawn in text, as in Markdown", "export it as CSV"},
};

/* Of sparse formats, where no line is right. Edges may well have such names. */
static const struct {
    const char *mark, *pattern, *name, *form;
} near_misses[] = {
    {":=", "(" PAIRS "){2}", "LIBSVM's format", "1 3:0.5 7:1"},
    {"|",
     "[-+0-9. ]+\\|([a-z_]+) [^|,\r\n]*[\r\n]+([-+0-9. ]+\\|\\1 [^,\r\n]*([\r\n]+|$)){1,3}([-+0-9. "
     "]+\\|\\1 |$)",
     "Vowpal Wabbit's format", "1 |space a b:0.5"},
};

/* Whether each cell of the first line has its own name, as in LTSV's size:3 or logfmt's size=3. */
static bool names_its_cells(const char *line)
{
    const char *const end = line + strcspn(line, "\r\n");
    const size_t size = (size_t)(end - line);
    const char separator[] = {memchr(line, '\t', size) ? '\t' : line[strcspn(line, " ,;&")], '\r',
                              '\n', 0};
    size_t cells = 0;
    for (const char *at = line; at < end; at += strcspn(at, separator) + 1, cells++) {
        at += strspn(at, " ");
        const char *mark = at;
        while (isalnum((unsigned char)*mark) || *mark == '_' || *mark == '-' || *mark == '.')
            mark++;
        if (!isalpha((unsigned char)*at) || (*mark != ':' && *mark != '=') ||
            (mark[1] == '/' && mark[2] == '/'))
            return false;
    }
    return cells > 1;
}

/* A header such as user:token,item:token has such cells too, but its rows have not. */
static bool has_named_cells(const char *text)
{
    const char *second = text + strcspn(text, "\r\n");
    return names_its_cells(text) && names_its_cells(second + strspn(second, "\r\n"));
}

static bool matches(const char *pattern, const char *text)
{
    GB_AUTO(gb_free) char *anchored = gb_format("^%s", pattern);
    regex_t compiled;
    gb_allocated(regcomp(&compiled, anchored, REG_EXTENDED | REG_ICASE | REG_NOSUB) == 0 ? anchored
                                                                                         : NULL);
    const bool found = regexec(&compiled, text, 0, NULL, 0) == 0;
    regfree(&compiled);
    return found;
}

static gb_status refuse(const gb_input *input, const char *format, const char *advice,
                        gb_error *err)
{
    return gb_fail(err, GB_UNSUPPORTED,
                   "%s looks like %s, which gradbus doesn't read; %s, or pass --format csv if it "
                   "is delimited text",
                   gb_input_name(input), format, advice);
}

gb_status gb_refuse_foreign(const gb_input *input, gb_view head, bool is_list, gb_error *err)
{
    const char *name = gb_input_name(input);
    head = gb_view_without_mark(head);
    char text[HEAD_BYTES + 1] = "";
    for (size_t i = 0; i < GB_MIN(head.size, HEAD_BYTES); i++)
        text[i] = (char)(head.data[i] ? head.data[i] : 1);
    const char *start = text + strspn(text, " \t\r\n");
    if (!is_list && gb_view_starts(head, "%%MatrixMarket"))
        return gb_fail(err, GB_UNSUPPORTED,
                       "%s is a Matrix Market file, which only `train line` reads; write rows of "
                       "features as LIBSVM",
                       name);
    for (size_t i = 0; i < GB_COUNT(formats) && *start; i++) {
        const char *starts = formats[i].starts;
        const bool possible = starts ? strchr(starts, *start) || strchr(starts, *start | 0x20)
                                     : strstr(start, "--") || strstr(start, "-|");
        if (possible && matches(formats[i].pattern, start))
            return refuse(input, formats[i].name, formats[i].advice, err);
    }
    const char *label = strstr(start, " __label__");
    if (!is_list && label && start + strcspn(start, ",;\t\r\n") > label)
        return refuse(input, "fastText's format", EXPORT, err);
    if (!is_list && has_named_cells(start))
        return refuse(input, "LTSV or logfmt", "convert it to JSON Lines or CSV", err);
    for (size_t i = 0; i < GB_COUNT(near_misses) && !is_list; i++) {
        if (strpbrk(start, near_misses[i].mark) && matches(near_misses[i].pattern, start))
            return gb_fail(err, GB_MALFORMED,
                           "%s is almost in %s, whose lines are like '%s'; correct it, or pass "
                           "--format csv if it is a table",
                           name, near_misses[i].name, near_misses[i].form);
    }
    return GB_OK;
}
