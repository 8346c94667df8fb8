#include <arrow/c/abi.h> /* first, since it has more under the same guard */

#include "formats/arrow/bytes.hh"
#include "formats/arrow/module.h"
#include "formats/arrow/text_column.hh"

#include <algorithm>
#include <arrow/array/array_nested.h>
#include <arrow/c/bridge.h>
#include <arrow/io/memory.h>
#include <arrow/ipc/dictionary.h>
#include <arrow/ipc/reader.h>
#include <arrow/util/base64.h>
#include <arrow/util/key_value_metadata.h>
#include <numeric>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/schema.h>

namespace
{

bool is_spark_vector(const arrow::DataType &type)
{
    const auto has = [&](int i, const char *name, bool listed, arrow::Type::type id) {
        const auto &own = *type.field(i)->type();
        return type.field(i)->name() == name && listed == (own.id() == arrow::Type::LIST) &&
               (listed ? own.field(0)->type()->id() : own.id()) == id;
    };
    return type.id() == arrow::Type::STRUCT && type.num_fields() == 4 &&
           has(0, "type", false, arrow::Type::INT8) && has(1, "size", false, arrow::Type::INT32) &&
           has(2, "indices", true, arrow::Type::INT32) &&
           has(3, "values", true, arrow::Type::DOUBLE);
}

bool is_flattened(const arrow::DataType &type)
{
    return type.id() == arrow::Type::STRUCT && !is_spark_vector(type);
}

void add_leaves(const parquet::arrow::SchemaField &field, std::vector<int> &leaves)
{
    if (field.is_leaf())
        leaves.push_back(field.column_index);
    for (const auto &child : field.children)
        add_leaves(child, leaves);
}

Status flatten(const shared_ptr<arrow::Array> &array, arrow::ArrayVector &flat)
{
    if (!is_flattened(*array->type())) {
        flat.push_back(array);
        return Status::OK();
    }
    ARROW_ASSIGN_OR_RAISE(auto children,
                          static_cast<const arrow::StructArray &>(*array).Flatten(pool()));
    for (const auto &child : children)
        ARROW_RETURN_NOT_OK(flatten(child, flat));
    return Status::OK();
}

/* Parquet's reader restores only dictionaries of text, but Arrow's writers note the others. */
shared_ptr<arrow::Schema> schema_as_written(const parquet::FileMetaData &metadata)
{
    const auto &notes = metadata.key_value_metadata();
    if (!notes || !notes->Contains("ARROW:schema"))
        return nullptr;
    Result<std::string> decoded = arrow::util::base64_decode(*notes->Get("ARROW:schema"));
    arrow::io::BufferReader reader(arrow::Buffer::FromString(std::move(decoded).ValueOr("")));
    arrow::ipc::DictionaryMemo memo;
    return arrow::ipc::ReadSchema(&reader, &memo).ValueOr(nullptr);
}

} // namespace

struct gb_arrow_file {
    struct Column {
        std::string name, type_name;
        shared_ptr<arrow::DataType> type;
        int field;               /* the top-level one that holds it */
        std::vector<int> leaves; /* Parquet's columns */
    };

    gb_arrow_container container;
    shared_ptr<Source> source;
    std::vector<Column> columns;
    std::vector<gb_arrow_column> described;
    std::string pandas, error;

    shared_ptr<parquet::FileMetaData> metadata;
    std::unique_ptr<parquet::arrow::FileReader> parquet;
    shared_ptr<arrow::ipc::RecordBatchFileReader> ipc;
    shared_ptr<arrow::RecordBatchReader> batches;
    std::vector<std::unique_ptr<TextColumn>> texts; /* by column */
    std::vector<bool> kept;                         /* of the flattened columns of a batch */
    size_t group = 0, end = 0;
    int64_t rows_left = 0;

    ~gb_arrow_file()
    {
        for (auto &column : described) {
            if (column.type.release)
                column.type.release(&column.type);
        }
    }

    Status open_parquet(size_t leaves, bool dictionaries)
    {
        const auto width = static_cast<int64_t>(std::max<size_t>(leaves, 1));
        parquet::ReaderProperties reading(pool());
        reading.set_page_checksum_verification(true);
        reading.enable_buffered_stream(); /* or a whole row group is read at once */
        reading.set_buffer_size(std::clamp<int64_t>((16 << 20) / width, 16 << 10, 1 << 20));
        parquet::ArrowReaderProperties converting(false);
        converting.set_pre_buffer(false);
        converting.set_coerce_int96_timestamp_unit(arrow::TimeUnit::MICRO);
        /* Every batch gets its own copy of a dictionary. */
        const int64_t cells = dictionaries ? 1 << 21 : 1 << 17;
        converting.set_batch_size(
            std::clamp<int64_t>(cells / width, 64, dictionaries ? 1 << 16 : 4096));
        parquet::arrow::FileReaderBuilder builder;
        ARROW_RETURN_NOT_OK(builder.Open(source, reading, metadata));
        ARROW_ASSIGN_OR_RAISE(parquet,
                              builder.memory_pool(pool())->properties(converting)->Build());
        metadata = parquet->parquet_reader()->metadata();
        return Status::OK();
    }

    Status open_ipc(std::vector<int> fields)
    {
        arrow::ipc::IpcReadOptions options;
        options.memory_pool = pool();
        options.use_threads = false;
        options.ensure_alignment = arrow::ipc::Alignment::kDataTypeSpecificAlignment;
        options.included_fields = std::move(fields);
        if (container == GB_ARROW_IPC_FILE)
            return arrow::ipc::RecordBatchFileReader::Open(source, options).Value(&ipc);
        ARROW_RETURN_NOT_OK(source->Seek(0));
        return arrow::ipc::RecordBatchStreamReader::Open(source, options).Value(&batches);
    }

    void add_columns(const std::string &name, const shared_ptr<arrow::DataType> &type, int field,
                     const parquet::arrow::SchemaField *stored)
    {
        if (!is_flattened(*type)) {
            columns.push_back({name, type->ToString(), type, field, {}});
            if (stored)
                add_leaves(*stored, columns.back().leaves);
            return;
        }
        for (int i = 0; i < type->num_fields(); i++)
            add_columns(name + "." + type->field(i)->name(), type->field(i)->type(), field,
                        stored ? &stored->children.at(i) : nullptr);
    }

    bool is_direct(const Column &column) const
    {
        if (column.leaves.size() != 1 || column.type->num_fields() > 0)
            return false;
        const parquet::ColumnDescriptor *leaf = metadata->schema()->Column(column.leaves[0]);
        return leaf->logical_type()->is_string() && leaf->max_definition_level() <= 1 &&
               leaf->max_repetition_level() == 0 &&
               leaf->physical_type() == parquet::Type::BYTE_ARRAY;
    }

    Status open(gb_arrow_layout &layout)
    {
        shared_ptr<arrow::Schema> schema, written;
        if (container == GB_ARROW_PARQUET) {
            ARROW_RETURN_NOT_OK(open_parquet(1, false));
            ARROW_RETURN_NOT_OK(parquet->GetSchema(&schema));
            written = schema_as_written(*metadata);
            layout.groups = metadata->num_row_groups();
            if (static_cast<int64_t>(rows_before(layout.groups)) != metadata->num_rows())
                return Status::Invalid("the row groups don't add up to the file's rows");
            layout.groups = metadata->num_rows() ? layout.groups : 0;
        } else {
            ARROW_RETURN_NOT_OK(open_ipc({}));
            schema = ipc ? ipc->schema() : batches->schema();
            layout.groups = ipc ? ipc->num_record_batches() : 1;
        }
        for (int i = 0; i < schema->num_fields(); i++)
            add_columns(schema->field(i)->name(), schema->field(i)->type(), i,
                        parquet ? &parquet->manifest().schema_fields.at(i) : nullptr);
        for (const Column &column : columns) {
            const auto field = written ? written->GetFieldByName(column.name) : nullptr;
            const bool categories =
                (field ? field->type() : column.type)->id() == arrow::Type::DICTIONARY;
            described.push_back({column.name.c_str(),
                                 column.type_name.c_str(),
                                 {},
                                 categories,
                                 is_direct(column),
                                 is_spark_vector(*column.type)});
            ARROW_RETURN_NOT_OK(arrow::ExportType(*column.type, &described.back().type));
        }
        if (schema->metadata())
            pandas = schema->metadata()->Get("pandas").ValueOr("");
        layout.columns = described.data();
        layout.column_count = described.size();
        layout.pandas = pandas.empty() ? nullptr : pandas.c_str();
        return Status::OK();
    }

    uint64_t rows_before(size_t last) const
    {
        uint64_t rows = 0;
        for (size_t i = 0; metadata && i < last; i++)
            rows += metadata->RowGroup(static_cast<int>(i))->num_rows();
        return rows;
    }

    Status start_parquet(const bool *used)
    {
        std::vector<int> leaves, groups(end - group);
        bool dictionaries = false;
        for (size_t i = 0; i < columns.size(); i++) {
            if (!used[i] || described[i].direct)
                continue;
            leaves.insert(leaves.end(), columns[i].leaves.begin(), columns[i].leaves.end());
            dictionaries |= columns[i].type->id() == arrow::Type::DICTIONARY;
            kept.push_back(true);
        }
        std::iota(groups.begin(), groups.end(), static_cast<int>(group));
        rows_left = static_cast<int64_t>(rows_before(end) - rows_before(group));
        ARROW_RETURN_NOT_OK(
            open_parquet(std::count(used, used + columns.size(), true), dictionaries));
        texts.resize(columns.size());
        for (size_t i = 0; i < columns.size(); i++) {
            if (used[i] && described[i].direct)
                texts[i] = std::make_unique<TextColumn>(parquet->parquet_reader(),
                                                        columns[i].leaves[0], group);
        }
        return parquet->GetRecordBatchReader(groups, leaves).Value(&batches);
    }

    /* Arrow's own files are read by whole fields, and by at least one. */
    Status start_ipc(const bool *used)
    {
        std::vector<int> fields;
        for (size_t i = 0; i < columns.size(); i++) {
            if (used[i] && (fields.empty() || fields.back() != columns[i].field))
                fields.push_back(columns[i].field);
        }
        for (size_t i = 0; i < columns.size(); i++) {
            if (fields.empty() || std::ranges::binary_search(fields, columns[i].field))
                kept.push_back(used[i]);
        }
        return open_ipc(fields);
    }

    Result<shared_ptr<arrow::RecordBatch>> read_batch()
    {
        if (ipc)
            return group < end ? ipc->ReadRecordBatch(static_cast<int>(group++)) : nullptr;
        ARROW_ASSIGN_OR_RAISE(auto batch, group < end ? batches->Next() : nullptr);
        if (parquet && (batch ? (rows_left -= batch->num_rows()) < 0 : rows_left != 0))
            return Status::Invalid("the pages don't hold as many rows as the footer says");
        /* Arrow takes a stream that stops between two batches for a whole one. */
        if (!parquet && !batch && group++ < end)
            ARROW_RETURN_NOT_OK(source->check_end_of_stream());
        return batch;
    }

    Status next(ArrowArray *out)
    {
        ARROW_ASSIGN_OR_RAISE(auto batch, read_batch());
        if (!batch)
            return Status::OK();
        arrow::ArrayVector flat, chosen;
        ARROW_RETURN_NOT_OK(batch->Validate());
        for (const auto &array : batch->columns()) {
            /* Parquet's reader makes the offsets of a flat column itself. */
            if (!parquet || array->num_fields() > 0)
                ARROW_RETURN_NOT_OK(array->ValidateFull());
            ARROW_RETURN_NOT_OK(flatten(array, flat));
        }
        arrow::FieldVector fields;
        for (size_t i = 0; i < kept.size(); i++) {
            if (kept[i]) {
                chosen.push_back(flat.at(i));
                fields.push_back(arrow::field("", flat[i]->type()));
            }
        }
        return arrow::ExportRecordBatch(
            *arrow::RecordBatch::Make(arrow::schema(fields), batch->num_rows(), chosen), out);
    }
};

namespace
{

template <typename Work> const char *attempt(gb_arrow_file *file, Work work)
{
    try {
        const Status status = work();
        if (status.ok())
            return nullptr;
        file->error = status.message();
    } catch (const std::exception &thrown) {
        file->error = thrown.what();
    }
    return file->error.c_str();
}

const char *open_file(const gb_arrow_bytes *bytes, gb_arrow_file **file, gb_arrow_layout *layout)
{
    *file = new gb_arrow_file{bytes->container, std::make_shared<Source>(*bytes)};
    return attempt(*file, [&] { return (*file)->open(*layout); });
}

const char *count_rows(gb_arrow_file *file, size_t group, uint64_t *rows)
{
    return attempt(file, [&] {
        if (group == 0)
            ARROW_RETURN_NOT_OK(file->open_ipc({0}));
        ARROW_ASSIGN_OR_RAISE(auto batch, file->ipc->ReadRecordBatch(static_cast<int>(group)));
        *rows = batch->num_rows();
        return Status::OK();
    });
}

const char *start(gb_arrow_file *file, const bool *used, size_t first, size_t end)
{
    file->batches.reset();
    file->texts.clear();
    file->kept.clear();
    file->group = first;
    file->end = end;
    return attempt(
        file, [&] { return file->parquet ? file->start_parquet(used) : file->start_ipc(used); });
}

const char *next(gb_arrow_file *file, ArrowArray *batch)
{
    *batch = {};
    return attempt(file, [&] { return file->next(batch); });
}

const char *next_texts(gb_arrow_file *file, size_t column, gb_arrow_texts *texts)
{
    return attempt(file, [&] {
        *texts = file->texts[column]->read();
        return Status::OK();
    });
}

} // namespace

extern "C" __attribute__((visibility("default"))) const gb_arrow_module gradbus_arrow_module = {
    GB_VERSION,
    open_file,
    [](gb_arrow_file *file) { delete file; },
    [](const gb_arrow_file *file, size_t group) { return file->rows_before(group); },
    count_rows,
    start,
    next,
    next_texts,
};
