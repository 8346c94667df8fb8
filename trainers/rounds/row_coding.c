#include "trainers/rounds/row_coding.h"

#include "engine/table/wire_row.h"

GB_INLINE void unpack(const row_span *given)
{
    const row_span span = *given;
    const size_t ahead = gb_rows_ahead(span.columns);
    const size_t bytes = gb_wire_row_bytes(span.wire, span.columns);
    for (size_t i = 0; i < span.count; i++) {
        if (i + ahead < span.count)
            gb_prefetch_floats(span.values + span.slots[i + ahead] * span.width, span.columns);
        gb_row_from_wire(span.wire, (const char *)span.pulled + i * bytes, span.columns,
                         span.values + span.slots[i] * span.width);
    }
}

GB_FOR_EACH_ISA(void, unpack, (const row_span *span), unpack(span));

void row_span_unpack(gb_isa isa, const row_span *span)
{
    unpack_by_isa[isa](span);
}

GB_INLINE void subtract_from(const float *restrict row, size_t columns, float *restrict values)
{
    for (size_t i = 0; i < columns; i++)
        values[i] = row[i] - values[i];
}

GB_INLINE void pack(const row_span *given, float *change)
{
    const row_span span = *given;
    const size_t ahead = gb_rows_ahead(span.columns);
    const size_t bytes = gb_wire_row_bytes(span.wire, span.columns);
    for (size_t i = 0; i < span.count; i++) {
        if (i + ahead < span.count)
            gb_prefetch_floats(span.values + span.slots[i + ahead] * span.width, span.columns);
        const float *row = span.values + span.slots[i] * span.width;
        const void *pulled = (const char *)span.pulled + i * bytes;
        void *pushed = (char *)span.changes + i * bytes;
        if (span.wire == GB_FLOAT32 && span.columns < GB_FEW_COLUMNS) {
            for (size_t k = 0; k < span.columns % GB_FEW_COLUMNS; k++)
                ((float *)pushed)[k] = row[k] - ((const float *)pulled)[k];
            continue;
        }
        gb_row_from_wire(span.wire, pulled, span.columns, change);
        subtract_from(row, span.columns, change);
        gb_row_to_wire(span.wire, change, span.columns, pushed);
    }
}

GB_FOR_EACH_ISA(void, pack, (const row_span *span, float *change), pack(span, change));

void row_span_pack(gb_isa isa, const row_span *span)
{
    GB_AUTO(gb_free) float *change = gb_resize(NULL, span->columns, sizeof *change);
    pack_by_isa[isa](span, change);
}
