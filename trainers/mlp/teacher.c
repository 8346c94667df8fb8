#include "trainers/mlp/teacher.h"

#include <float.h>

gb_status gb_teacher_init(gb_teacher *teacher, const gb_network *network, size_t known_outputs,
                          size_t most_rows, gb_error *err)
{
    teacher->network = *network;
    teacher->network.weights = NULL;
    teacher->known_outputs = GB_MIN(known_outputs, gb_network_outputs(network));
    GB_TRY(gb_network_allocate(&teacher->network, err));
    memcpy(teacher->network.weights, network->weights,
           gb_network_weight_count(network) * sizeof(float));
    return gb_batch_init(&teacher->batch, &teacher->network, most_rows, err);
}

void gb_teacher_clear(gb_teacher *teacher)
{
    gb_batch_clear(&teacher->batch);
    gb_network_clear(&teacher->network);
}

static float sum_of(const float *values, size_t count)
{
    float sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += values[i];
    return sum;
}

void gb_teacher_soften(gb_teacher *teacher, gb_batch *batch, float share)
{
    if (share >= 1)
        return;
    const gb_network *network = &teacher->network;
    const size_t width = gb_network_outputs(network), known = teacher->known_outputs;
    memcpy(teacher->batch.values[0], batch->values[0],
           batch->rows * network->sizes[0] * sizeof(float));
    teacher->batch.rows = batch->rows;
    teacher->batch.host = batch->host;
    gb_batch_forward(&teacher->batch);
    for (size_t row = 0; row < batch->rows; row++) {
        const float *outputs = teacher->batch.values[network->layers] + row * width;
        float *targets = batch->targets + row * width;
        if (sum_of(targets + known, width - known) > 0)
            continue;
        const float total =
            network->cost == GB_COST_SOFTMAX ? GB_MAX(sum_of(outputs, known), FLT_MIN) : 1;
        for (size_t i = 0; i < known; i++)
            targets[i] = share * targets[i] + (1 - share) * outputs[i] / total;
    }
}
