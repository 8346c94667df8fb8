/* Where the module gets its memory and its input. */
#pragma once

#include "formats/arrow/module.h"

#include <algorithm>
#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>
#include <arrow/memory_pool.h>
#include <arrow/util/future.h>

using arrow::Result;
using arrow::Status;
using std::shared_ptr;

/* Pads all buffers, so that cells can point into them. It takes memory from the system, since
 * Arrow's own allocators keep what they once had. */
class PaddedPool final : public arrow::ProxyMemoryPool
{
  public:
    PaddedPool() : ProxyMemoryPool(arrow::system_memory_pool())
    {
    }
    Status Allocate(int64_t size, int64_t alignment, uint8_t **out) override
    {
        return ProxyMemoryPool::Allocate(padded(size), alignment, out);
    }
    Status Reallocate(int64_t old_size, int64_t size, int64_t alignment, uint8_t **data) override
    {
        return ProxyMemoryPool::Reallocate(padded(old_size), padded(size), alignment, data);
    }
    void Free(uint8_t *data, int64_t size, int64_t alignment) override
    {
        ProxyMemoryPool::Free(data, padded(size), alignment);
    }

  private:
    static int64_t padded(int64_t size)
    {
        return size < 0 || size > INT64_MAX - GB_ARROW_PADDING ? size : size + GB_ARROW_PADDING;
    }
};

inline arrow::MemoryPool *pool()
{
    static auto *const padded = new PaddedPool; /* it outlasts threads that read during exit */
    return padded;
}

class Source final : public arrow::io::RandomAccessFile
{
  public:
    explicit Source(const gb_arrow_bytes &bytes) : bytes_(bytes)
    {
    }
    Status Close() override
    {
        return Status::OK();
    }
    bool closed() const override
    {
        return false;
    }
    Result<int64_t> GetSize() override
    {
        return static_cast<int64_t>(bytes_.size);
    }
    Result<int64_t> Tell() const override
    {
        return position_;
    }
    Status Seek(int64_t position) override
    {
        position_ = position;
        return Status::OK();
    }
    Result<int64_t> Read(int64_t size, void *out) override
    {
        hit_end_ = available(size) < size;
        size = available(size);
        if (size > 0 && !bytes_.read_at(bytes_.context, position_, out, size))
            return Status::IOError("a read failed");
        position_ += size;
        return size;
    }
    Result<shared_ptr<arrow::Buffer>> Read(int64_t size) override
    {
        ARROW_ASSIGN_OR_RAISE(shared_ptr<arrow::Buffer> buffer,
                              arrow::AllocateBuffer(available(size), pool()));
        ARROW_RETURN_NOT_OK(Read(size, buffer->mutable_data()));
        return buffer;
    }
    /* The callback belongs to the calling thread. */
    using RandomAccessFile::ReadAsync;
    arrow::Future<shared_ptr<arrow::Buffer>> ReadAsync(const arrow::io::IOContext &,
                                                       int64_t position, int64_t size,
                                                       bool may_be_short) override
    {
        return ReadAt(position, size, may_be_short);
    }
    Status check_end_of_stream()
    {
        if (available(1) > 0)
            return Status::Invalid("more data follows the end of the stream");
        return hit_end_ ? Status::Invalid("the stream is cut short, or its writer was not closed")
                        : Status::OK();
    }

  private:
    /* A damaged file may ask for anything. */
    int64_t available(int64_t size) const
    {
        const auto end = static_cast<int64_t>(bytes_.size);
        return position_ < 0 || position_ > end ? 0 : std::clamp<int64_t>(size, 0, end - position_);
    }

    gb_arrow_bytes bytes_;
    int64_t position_ = 0;
    bool hit_end_ = false; /* in the last read */
};
