#include "trainers/rounds/row_coding.h"

#include "common/base/floats.h"
#include "protocol/array.h"

/* Rows shorter than this gain nothing from vector instructions. */
enum { FEW_COLUMNS = 8 };

GB_INLINE void widen(const uint16_t *restrict from, size_t count, float *restrict to)
{
    for (size_t i = 0; i < count; i++)
        to[i] = gb_bfloat16_to_float(from[i]);
}

GB_INLINE void unpack(const row_span *given)
{
    const row_span span = *given;
    const size_t ahead = gb_rows_ahead(span.columns);
    for (size_t i = 0, at = 0; i < span.count; i++, at += span.columns) {
        if (i + ahead < span.count)
            gb_prefetch_floats(span.values + span.slots[i + ahead] * span.width, span.columns);
        float *row = span.values + span.slots[i] * span.width;
        if (span.wire == GB_BFLOAT16)
            widen((const uint16_t *)span.pulled + at, span.columns, row);
        else if (span.columns >= FEW_COLUMNS)
            gb_copy_floats(row, (const float *)span.pulled + at, span.columns);
        else
            for (size_t k = 0; k < span.columns % FEW_COLUMNS; k++)
                row[k] = ((const float *)span.pulled)[at + k];
    }
}

GB_FOR_EACH_ISA(void, unpack, (const row_span *span), unpack(span));

void row_span_unpack(gb_isa isa, const row_span *span)
{
    unpack_by_isa[isa](span);
}

GB_INLINE void subtract_halves(const float *restrict row, const uint16_t *restrict pulled,
                               size_t count, uint16_t *restrict changes)
{
    for (size_t i = 0; i < count; i++)
        changes[i] = gb_bfloat16_from_float(row[i] - gb_bfloat16_to_float(pulled[i]));
}

GB_INLINE void subtract(const float *restrict row, const float *restrict pulled, size_t count,
                        float *restrict changes)
{
    for (size_t i = 0; i < count; i++)
        changes[i] = row[i] - pulled[i];
}

GB_INLINE void pack(const row_span *given)
{
    const row_span span = *given;
    const size_t ahead = gb_rows_ahead(span.columns);
    for (size_t i = 0, at = 0; i < span.count; i++, at += span.columns) {
        if (i + ahead < span.count)
            gb_prefetch_floats(span.values + span.slots[i + ahead] * span.width, span.columns);
        const float *row = span.values + span.slots[i] * span.width;
        if (span.wire == GB_BFLOAT16)
            subtract_halves(row, (const uint16_t *)span.pulled + at, span.columns,
                            (uint16_t *)span.changes + at);
        else if (span.columns >= FEW_COLUMNS)
            subtract(row, (const float *)span.pulled + at, span.columns,
                     (float *)span.changes + at);
        else
            for (size_t k = 0; k < span.columns % FEW_COLUMNS; k++)
                ((float *)span.changes)[at + k] = row[k] - ((const float *)span.pulled)[at + k];
    }
}

GB_FOR_EACH_ISA(void, pack, (const row_span *span), pack(span));

void row_span_pack(gb_isa isa, const row_span *span)
{
    pack_by_isa[isa](span);
}
