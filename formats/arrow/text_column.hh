/* A flat Parquet column of text, whose values are left in the decoder's pages. */
#pragma once

#include "formats/arrow/module.h"

#include <parquet/column_reader.h>
#include <parquet/file_reader.h>

static_assert(sizeof(gb_arrow_text) == sizeof(parquet::ByteArray) &&
              offsetof(gb_arrow_text, data) == offsetof(parquet::ByteArray, ptr));

class TextColumn
{
  public:
    TextColumn(parquet::ParquetFileReader *file, int leaf, int first_group)
        : file_(file), leaf_(leaf), next_group_(first_group)
    {
    }

    /* Throws, as Parquet's readers do, also after the file's last row. */
    gb_arrow_texts read()
    {
        while (rows_left_ <= 0)
            open_next_group();
        const int64_t most = std::min<int64_t>(BATCH, rows_left_);
        const bool indexed = reader_->GetExposedEncoding() == parquet::ExposedEncoding::DICTIONARY;
        const bool is_new = indexed && !dictionary_;
        int64_t filled = 0;
        const int64_t rows =
            indexed ? reader_->ReadBatchWithDictionary(
                          most, levels_, nullptr, reinterpret_cast<int32_t *>(indices_), &filled,
                          is_new ? &dictionary_ : nullptr, is_new ? &dictionary_size_ : nullptr)
                    : reader_->ReadBatch(most, levels_, nullptr, values_, &filled);
        if (rows <= 0 || (filled < rows && (reader_->descr()->max_definition_level() != 1 ||
                                            std::count(levels_, levels_ + rows, 1) != filled)))
            throw parquet::ParquetException("the pages hold fewer rows than the footer says");
        rows_left_ -= rows;
        const auto count = static_cast<size_t>(rows), size = static_cast<size_t>(dictionary_size_);
        if (!indexed) {
            make_room_for_nulls(values_, rows, filled, {GB_ARROW_NULL, nullptr});
            return {count, reinterpret_cast<const gb_arrow_text *>(values_)};
        }
        if (std::any_of(indices_, indices_ + filled, [&](uint32_t i) { return i >= size; }))
            throw parquet::ParquetException("an index lies beyond its dictionary");
        make_room_for_nulls(indices_, rows, filled, GB_ARROW_NULL);
        return {count, reinterpret_cast<const gb_arrow_text *>(dictionary_), indices_,
                is_new ? size : 0};
    }

  private:
    void open_next_group()
    {
        reader_.reset();
        dictionary_ = nullptr;
        dictionary_size_ = 0;
        const auto group = file_->RowGroup(next_group_++);
        rows_left_ = group->metadata()->num_rows();
        if (rows_left_ > 0)
            reader_ = std::static_pointer_cast<parquet::ByteArrayReader>(
                group->ColumnWithExposeEncoding(leaf_, parquet::ExposedEncoding::DICTIONARY));
    }

    template <typename T> void make_room_for_nulls(T *items, int64_t rows, int64_t filled, T null)
    {
        while (rows-- > filled) {
            const bool present = levels_[rows] == 1;
            filled -= present;
            items[rows] = present ? items[filled] : null;
        }
    }

    enum { BATCH = 1024 };
    parquet::ParquetFileReader *file_;
    int leaf_, next_group_;
    int64_t rows_left_ = 0;
    std::shared_ptr<parquet::ByteArrayReader> reader_;
    const parquet::ByteArray *dictionary_ = nullptr;
    int32_t dictionary_size_ = 0;
    int16_t levels_[BATCH];
    uint32_t indices_[BATCH];
    parquet::ByteArray values_[BATCH];
};
